# SPDX-License-Identifier: GPL-2.0-only
# Each target installs what it needs on Debian and Ubuntu, and elsewhere names what is missing.

PREFIX ?= /usr/local
DESTDIR ?=
# Series such as 6.18, or paths of kernel images. Each target has its own default.
KERNEL ?=
# Parts of the names of the guest tests to run, or options for the benchmark or the audit.
ARGS ?=
# For the audit: seeds such as 1-50, and the commit whose scheduler it is to run.
SEEDS ?=
REVISION ?=

# On Debian and Ubuntu, set-up installs clang under this name. It may not have done so yet.
versioned = $(if $(shell command -v $(1)-19 || grep -Es '^ID(_LIKE)?=.*debian' /etc/os-release),$(1)-19,$(1))
export BPF_CLANG ?= $(call versioned,clang)
CLANG_FORMAT ?= $(call versioned,clang-format)

BIN := $(or $(CARGO_TARGET_DIR),target)/release
CARGO := --release --locked
C_FILES := $(wildcard include/*.h src/bpf/*.[ch] src/bpf/*/*.h src/probe/*.c bench/src/*.c user/src/*.c)
TEST_SEEDS := 424,438,441,466,480
GUEST_TESTS := cargo test $(CARGO) --workspace --test guest --

.PHONY: build workspace demo test lint format test-native test-guest test-kernels test-install \
	test-audit test-arm64 audit bench bench-docs install uninstall deb dist
.NOTPARALLEL:

build:
	@scripts/setup.sh build
	cargo build $(CARGO) -p scx_now -p scx_now_packaging

workspace:
	@scripts/setup.sh build user guest
	cargo build $(CARGO) --workspace

demo: workspace
	@$(BIN)/scx_now_bench --demo $(if $(KERNEL),--kernel $(KERNEL))

test: lint test-native test-audit test-guest

# The compilers' -Wall -Werror is part of every build.
lint: workspace
	@scripts/setup.sh test
	cargo fmt --all --check
	cargo clippy $(CARGO) --workspace --all-targets -- -D warnings
	$(CLANG_FORMAT) --dry-run -Werror $(C_FILES)
	shellcheck -x scripts/*.sh .ci/run packaging/*rm packaging/postinst packaging/PKGBUILD

format:
	cargo fmt --all
	$(CLANG_FORMAT) -i $(C_FILES)

test-native: workspace
	cargo test $(CARGO) --workspace --lib --test policy --test cli --test setup --test topology --test results --test checks

test-guest: workspace
	@scripts/setup.sh test
	KERNEL="$(or $(KERNEL),newest 6.16)" $(GUEST_TESTS) $(ARGS)

test-kernels:
	LONG=1 $(MAKE) test-guest KERNEL="$(or $(KERNEL),newest rt 7.0 6.18 6.16 6.12)"

test-install: deb dist workspace
	@scripts/setup.sh system
	KERNEL="$(or $(KERNEL),newest)" cargo test $(CARGO) --workspace --test install -- --ignored --test-threads 1 $(ARGS)

test-arm64: workspace
	@scripts/setup.sh arm64
	@scripts/arm64.sh

audit: workspace
	$(BIN)/scx_now_audit $(addprefix --kernel ,$(KERNEL)) $(addprefix --seeds ,$(SEEDS)) \
		$(addprefix --revision ,$(REVISION)) $(ARGS)

test-audit:
	$(MAKE) audit SEEDS=$(TEST_SEEDS) ARGS="--no-shrink $(wildcard audit/scenarios/*)"

bench: workspace
	@scripts/setup.sh bench
	$(BIN)/scx_now_bench $(if $(KERNEL),--kernel $(KERNEL)) $(ARGS)

DOCS_MODES := lockstep,wide,programs,reports,counted,four,sixteen,tickless,fifo,caches,calls,clocks,siblings,nodes,large
bench-docs:
	$(MAKE) bench ARGS="--docs docs -m $(DOCS_MODES) $(ARGS)"

# This builds nothing, so that `sudo make install` needs no Rust of root's own.
install:
	@test -x $(BIN)/scx_now_packaging || { echo "error: nothing is built yet; run make first" >&2; exit 1; }
	install -D $(BIN)/scx_now $(DESTDIR)$(PREFIX)/bin/scx_now
	$(BIN)/scx_now_packaging $(DESTDIR)$(PREFIX)/share
	install -d $(DESTDIR)$(PREFIX)/lib/systemd/system
	for unit in scx_now.service scx_now-observe.service; do \
		sed 's|@PREFIX@|$(PREFIX)|' packaging/$$unit packaging/sandbox.ini \
			>$(DESTDIR)$(PREFIX)/lib/systemd/system/$$unit || exit; \
	done
	install -Dm644 -t $(DESTDIR)$(PREFIX)/share/scx_now packaging/alerts.yml docs/usage.md docs/rollout.md
	test -e $(DESTDIR)/etc/default/scx_now || install -Dm644 packaging/default $(DESTDIR)/etc/default/scx_now

# The user's /etc/default/scx_now stays.
uninstall:
	cd $(DESTDIR)$(PREFIX) && rm -rf bin/scx_now lib/systemd/system/scx_now.service share/scx_now \
		lib/systemd/system/scx_now-observe.service share/man/man8/scx_now.8 share/bash-completion/completions/scx_now \
		share/zsh/site-functions/_scx_now share/fish/vendor_completions.d/scx_now.fish

deb: build
	@scripts/setup.sh deb
	@scripts/deb.sh $(BIN)

# The source that packaging/PKGBUILD and packaging/scx_now.spec build from.
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
dist:
	mkdir -p $(BIN)
	git archive --prefix scx_now-$(VERSION)/ -o $(BIN)/scx_now-$(VERSION).tar.gz HEAD
