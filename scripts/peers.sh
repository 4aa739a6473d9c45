#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Usage: peers.sh PROGRAM VERSION
# Build one of the schedulers that the benchmark compares with, and print its path.

shopt -s inherit_errexit
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/lib.sh
. "$here/lib.sh"

program=$1 version=$2
root=$CACHE/peers/$program-$version
PATH=/usr/lib/llvm-19/bin:$PATH

# The kernel's examples, whose version is that of the kernel's source.
build_example() {
	local source image
	source=$(kernel_source trixie-backports "$version")
	image=$("$here/kernel.sh" "$version")
	logged "$program" make -C "$source/tools/sched_ext" -j"$(nproc)" \
		VMLINUX_BTF="${image%/*}/vmlinux-${image##*/vmlinuz-}" "$program"
	install -Dt "$root/bin" "$source/tools/sched_ext/build/bin/$program"
}

# They schedule in BPF, so more optimisation of their loaders would only slow the build.
build_crate() {
	cd "$CACHE/peers"
	CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 CARGO_PROFILE_RELEASE_OPT_LEVEL=1 \
		logged "$program" cargo install --locked --root "$root" --target-dir target --version "$version" "$program"
}

if [ ! -x "$root/bin/$program" ]; then
	say "Building $program $version (a few minutes)"
	mkdir -p "$root"
	case $program in
	scx_simple | scx_central | scx_flatcg) build_example ;;
	*) build_crate ;;
	esac
fi
echo "$root/bin/$program"
