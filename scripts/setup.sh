#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Usage: setup.sh GROUP...
# Install the Debian packages that a job needs. Elsewhere, name what is missing.

# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

LIB=/usr/lib/x86_64-linux-gnu

# Each entry is PACKAGE:PROOF, where the proof is a command or a file.
needs() {
	case $1 in
	build) echo clang-19:clang-19 libclang-19-dev:/usr/lib/llvm-19/lib/libclang.so pkg-config:pkg-config \
		libelf-dev:/usr/include/libelf.h zlib1g-dev:/usr/include/zlib.h gcc:gcc ;;
	user) echo libseccomp-dev:/usr/include/seccomp.h ;;
	guest) echo qemu-system-x86:qemu-system-x86_64 kmod:depmod cpio:cpio xz-utils:xz busybox-static:busybox \
		zstd:zstd ;;
	qemu) echo libglib2.0-dev:/usr/include/glib-2.0/glib.h python3-venv:/usr/lib/python3.11/ensurepip \
		patch:patch ;;
	programs) echo libjemalloc2:$LIB/libjemalloc.so.2 liblzf1:$LIB/liblzf.so.1 libatomic1:$LIB/libatomic.so.1 \
		libluajit-5.1-2:$LIB/libluajit-5.1.so.2 libpq5:$LIB/libpq.so.5 libxml2:$LIB/libxml2.so.2 git:git ;;
	demo) echo udev:udevadm python3-venv:/usr/lib/python3.11/ensurepip ;;
	test) echo clang-format-19:clang-format-19 shellcheck:shellcheck stress-ng:stress-ng rt-tests:cyclictest ;;
	system) echo mmdebstrap:mmdebstrap git:git ;;
	deb) echo dpkg-dev:dpkg-shlibdeps ;;
	bench) echo linux-perf:perf rt-tests:cyclictest llvm-19:llvm-strip-19 protobuf-compiler:protoc \
		libssl-dev:/usr/include/openssl/ssl.h ;;
	kernel) echo flex:flex bison:bison bc:bc pahole:pahole libssl-dev:/usr/include/openssl/ssl.h ;;
	*) die "unknown group '$1'" ;;
	esac
}

have() { [ -e "$1" ] || PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

install() {
	logged apt-install as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y --no-install-recommends "$@"
}

# Debian 12's QEMU 7.2 distorts counted time, so take the backport.
install_qemu() {
	local list=/etc/apt/sources.list.d/scx_now-backports.list uri
	if ! apt-cache policy | grep bookworm-backports >/dev/null; then
		uri=$(mirror)
		say "Adding bookworm-backports in $list, for QEMU"
		echo "deb $uri bookworm-backports main" | as_root tee $list >/dev/null
		logged apt-update as_root apt-get update
	fi
	install -t bookworm-backports qemu-system-x86
}

have cargo || die "cargo is missing; install Rust 1.91 or later"

# Another distribution's clang will do, under whatever name, with its libraries.
debian_12=$(grep -cs '^VERSION_CODENAME=bookworm' /etc/os-release || true)
missing=()
for group; do
	for need in $(needs "$group"); do
		if [ "$debian_12" != 1 ]; then
			case $need in libclang* | python3-venv*) continue ;; esac
			! have "$(sed 's/.*://; s/-19$//' <<<"$need")" || continue
		fi
		have "${need#*:}" || missing+=("${need%%:*}")
	done
done
[ ${#missing[@]} -gt 0 ] || exit 0
[ "$debian_12" = 1 ] || die "install your distribution's equivalents of: ${missing[*]}"

say "Installing ${missing[*]}"
# A broken third-party source must not stop us; a real lack shows in the install.
as_root apt-get update >"$CACHE/apt-update.log" 2>&1 || true
if [[ " ${missing[*]} " == *" qemu-system-x86 "* ]]; then install_qemu; fi
install "${missing[@]}"
