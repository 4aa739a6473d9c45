#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Cross-build for arm64, and check attaching, shares and wake-up latency in guests.

shopt -s inherit_errexit
here=$(cd "$(dirname "$0")" && pwd)
export DEBIAN_ARCH=arm64
# shellcheck source=scripts/lib.sh
. "$here/lib.sh"

TRIPLE=aarch64-unknown-linux-gnu
# The standard library has to be of the compiler's own version.
CONDA_RUST=1.94.0
dir=$CACHE/arm64

has_std() { [ -d "$(rustc --print target-libdir --target $TRIPLE)" ]; }

find_rust() {
	if has_std || { [ ! -d "$dir/rust" ] && rustup target add $TRIPLE 2>/dev/null; }; then return; fi
	command -v micromamba >/dev/null ||
		die "Rust has no standard library for $TRIPLE; run 'rustup target add $TRIPLE', or install micromamba"
	[ -d "$dir/rust" ] ||
		logged arm64-rust micromamba create -y -p "$dir/rust" -c conda-forge --no-deps \
			rust=$CONDA_RUST rust-std-{$TRIPLE,x86_64-unknown-linux-gnu}=$CONDA_RUST
	export RUSTC=$dir/rust/bin/rustc
}

build() {
	local libraries=$dir/root/usr/lib/aarch64-linux-gnu
	if [ ! -d "$dir/root" ]; then
		suite_update bookworm
		unpack bookworm "$dir/root.partial" libelf-dev libelf1 zlib1g-dev zlib1g busybox-static
		mv "$dir/root.partial" "$dir/root"
		ln -sf "$dir"/root/lib/aarch64-linux-gnu/libz.so.1 "$libraries/libz.so"
	fi
	say "Building for arm64 (some minutes)"
	CFLAGS_aarch64_unknown_linux_gnu=-I$dir/root/usr/include \
		CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
		CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS="-L $libraries" CARGO_PROFILE_RELEASE_OPT_LEVEL=1 \
		logged arm64 cargo build --release --locked --target $TRIPLE --target-dir "$dir/target" -p scx_now -p scx_now_bench
}

pack() {
	mkdir -p "$work"/root/{bin,lib,proc,sys,dev,tmp,var/run}
	cp "$dir/root/bin/busybox" "$dir/target/$TRIPLE"/release/scx_now{,_bench} "$work/root/bin"
	cp -L /usr/aarch64-linux-gnu/lib/{ld-linux-aarch64.so.1,libc.so.6,libm.so.6,libgcc_s.so.1} \
		"$dir"/root/usr/lib/aarch64-linux-gnu/libelf.so.1 "$dir"/root/lib/aarch64-linux-gnu/libz.so.1 "$work/root/lib"
	install /dev/stdin "$work/root/init" <<-'GUEST'
		#!/bin/busybox sh
		/bin/busybox --install -s /bin
		mount -t proc proc /proc && mount -t sysfs sysfs /sys && mount -t devtmpfs dev /dev
		mount -t cgroup2 cgroup /sys/fs/cgroup && mount -t tracefs trace /sys/kernel/tracing
		SCX_TIMEOUT_MS=5000 scx_now &
		until [ "$(cat /sys/kernel/sched_ext/state)" = enabled ]; do kill -0 $! && sleep 0.2 || poweroff -f; done
		for workload; do echo "$workload: $(scx_now_bench --show "$workload")"; done
		[ "$(cat /sys/kernel/sched_ext/state)" = enabled ] && kill $! && wait $! && echo "attachment: clean 1"
		poweroff -f
	GUEST
	(cd "$work/root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initramfs"
}

# boot WORKLOADS QEMU_OPTION...
boot() {
	say "Booting ${image##*/vmlinuz-} for $1"
	timeout 900 qemu-system-aarch64 -machine virt -cpu neoverse-n1 -m 2G -nodefaults -display none -no-reboot "${@:2}" \
		-serial "file:$work/log" -kernel "$image" -initrd "$work/initramfs" \
		-append "quiet panic=-1 cryptomgr.notests -- $1"
	expect attachment clean 1 1
}

# expect WORKLOAD FIGURE LEAST MOST
expect() {
	local value
	value=$(sed -nE "s/^$1:.* $2 ([0-9.]+).*/\1/p" "$work/log")
	awk "BEGIN { exit !(${value:--1} >= $3 && ${value:--1} <= $4) }" || {
		tail -n 40 "$work/log" >&2
		die "$1 has $2 ${value:-missing}, outside $3 to $4"
	}
	echo "$1 $2 $value ... ok"
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
find_rust
build
pack
image=$("$here/kernel.sh" newest)

# Stock QEMU counts instructions on one CPU only, so latency is checked there, and shares on two.
boot "pinned frame chain" -smp 1 -icount shift=3,sleep=off
expect pinned p99 0 300
expect frame p99 2000 3000
expect chain p99 200 1500
boot "nice weight quota" -smp 2
expect nice ratio 2.75 3.37
expect weight ratio 2.7 3.3
expect quota cpus 0.45 0.55
