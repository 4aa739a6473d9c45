#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Usage: kernel.sh [newest | rt | SERIES | /path/to/vmlinuz | FILE.patch]
# Print the path of a kernel image with sched_ext, fetching or building it first.
# Only 6.1, which is for the test of --observe, has none.
# A patch is applied to the source of the newest series, which is built with PREEMPT_LAZY.
# Beside it lie its configuration, as config-RELEASE, and the image decompressed, as vmlinux-RELEASE.

shopt -s inherit_errexit
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/lib.sh
. "$here/lib.sh"

SUITE=trixie-backports

# releases [FLAVOUR]: every release in the suite that has an image, oldest first.
releases() {
	suite_apt "$SUITE" apt-cache pkgnames linux- |
		sed -nE 's/^linux-(image|binary|binary-unsigned)-([0-9.]+(\+deb|-)[0-9]+-'"${1:+$1-}$DEBIAN_ARCH"')$/\2/p' | sort -uV
}

# Print the first of these packages that the suite has, if any.
first_known() {
	local name
	for name; do
		if suite_apt "$SUITE" apt-cache show "$name" 2>/dev/null | grep '^Filename:' >/dev/null; then
			echo "$name"
			return
		fi
	done
}

fetch() {
	local series=$1 dir=$2 release packages
	suite_update "$SUITE"
	if [ "$series" = newest ]; then
		release=$(releases | tail -n 1)
	elif [ "$series" = rt ]; then
		release=$(releases rt | tail -n 1)
	else
		release=$(releases | awk -v s="$series." 'index($0, s) == 1' | tail -n 1)
	fi
	[ -n "$release" ] ||
		die "Debian has no Linux $series; choose from rt 6.12 $(releases | cut -d. -f1,2 | uniq | xargs)"
	say "Fetching Linux $release"
	# Later kernels are split over three packages.
	mapfile -t packages < <(
		first_known "linux-binary-$release" "linux-binary-unsigned-$release" "linux-image-$release"
		first_known "linux-modules-$release"
		first_known "linux-base-$release"
	)
	unpack "$SUITE" "$dir" "${packages[@]}"
	mkdir -p "$dir/boot"
	[ ! -d "$dir/lib" ] || mv "$dir/lib" "$dir/usr"
	local modules=$dir/usr/lib/modules/$release
	[ -e "$dir/boot/vmlinuz-$release" ] || cp "$modules"/vmlinuz* "$dir/boot/vmlinuz-$release"
	if [ ! -d "$modules" ]; then
		# Debian drops all but the image of some superseded kernels. The tests load no
		# module, and the options that libbpf looks up are the same in every series.
		say "Only the image is left; borrowing the configuration of the newest kernel"
		cp "$(dirname "$("$0" newest)")"/config-* "$dir/boot/config-$release"
		return
	fi
	[ -e "$dir/boot/config-$release" ] || cp "$modules/config" "$dir/boot/config-$release"
	[ -e "$dir/lib" ] || ln -s usr/lib "$dir/lib"
	PATH=$PATH:/usr/sbin:/sbin logged depmod depmod -b "$dir" "$release"
}

# build DIR SOURCE OBJECTS CONFIG [MAKE ARGUMENTS]
build() {
	local dir=$1 source=$2 objects=$3 config=$4 release
	shift 4
	"$here/setup.sh" kernel
	say "Building Linux from $source (about 15 minutes on two cores)"
	logged "${objects##*/}" make -C "$source" O="$objects" KCONFIG_ALLCONFIG="$config" "$@" allnoconfig
	logged "${objects##*/}" make -C "$objects" -j"$(nproc)" "$@" bzImage
	release=$(cat "$objects/include/config/kernel.release")
	mkdir -p "$dir/boot"
	cp "$objects/arch/x86/boot/bzImage" "$dir/boot/vmlinuz-$release"
	cp "$objects/.config" "$dir/boot/config-$release"
}

# Debian's own 6.12 has sched_ext switched off. This one ticks at 1000 Hz, and has core scheduling.
build_6_12() {
	local source
	source=$(kernel_source trixie 6.12)
	build "$1" "$source" "$CACHE/src/objects-6.12" "$here/guest.config"
}

# Kernels from 7.0 on need a newer pahole than Debian 12 has, so trixie's runs on its own libraries.
new_pahole() {
	local dir=$CACHE/pahole libs
	libs=$dir/usr/lib/x86_64-linux-gnu
	if [ ! -x "$dir/pahole" ]; then
		suite_update trixie
		unpack trixie "$dir" pahole libbpf1 libc6 libdw1t64 libelf1t64 libbz2-1.0 liblzma5 libzstd1 zlib1g
		printf '#!/bin/sh\nexec %q --library-path %q %q "$@"\n' \
			"$libs/ld-linux-x86-64.so.2" "$libs" "$dir/usr/bin/pahole" >"$dir/pahole"
		chmod +x "$dir/pahole"
	fi
	echo "$dir/pahole"
}

build_patched() {
	local dir=$1 patch=$2 source=$CACHE/src/patched config=$CACHE/src/patched.config series plain pahole
	suite_update "$SUITE"
	series=$(releases | tail -n 1 | cut -d. -f1,2)
	plain=$(kernel_source "$SUITE" "$series")
	pahole=$(new_pahole)
	rm -rf "$source"
	# patch replaces the files that it changes, so the links leave the plain source as it is.
	cp -al "$plain" "$source"
	patch -s -p1 -f -d "$source" <"$patch" >&2 ||
		die "$patch does not apply to Linux $series; place the hunks that failed by hand, and save the result as a patch"
	sed 's/PREEMPT_VOLUNTARY/PREEMPT_LAZY/; s/HZ_1000/HZ_250/' "$here/guest.config" >"$config"
	build "$dir" "$source" "$CACHE/src/objects-patched" "$config" PAHOLE="$pahole" LOCALVERSION=-patched
}

# decompress IMAGE TO: the ELF kernel in a bzImage, whose header says where it is.
decompress() {
	local sectors offset length
	sectors=$(od -An -tu1 -j497 -N1 "$1")
	read -r offset length < <(od -An -tu4 -j584 -N8 "$1")
	# The last four bytes are the size.
	dd if="$1" iflag=skip_bytes,count_bytes skip=$(((sectors + 1) * 512 + offset)) count=$((length - 4)) bs=1M status=none |
		zstd -dqf -o "$2.partial"
	mv "$2.partial" "$2"
}

wanted=${1:-newest}
if [[ $wanted == *.patch ]]; then
	[ -f "$wanted" ] || die "there is no patch at $wanted; give KERNEL= its full path"
	patch=$(realpath "$wanted")
	wanted=patched-$(cat "$patch" "$here/guest.config" | sha256sum | cut -c1-12)
elif [[ $wanted == */* ]]; then
	[ -f "$wanted" ] || die "there is no kernel image at $wanted; give KERNEL= a vmlinuz, or a series such as 6.18"
	realpath "$wanted"
	exit
fi

dir=$CACHE/kernels/$wanted
[ "$DEBIAN_ARCH" = amd64 ] || dir+=-$DEBIAN_ARCH
[ "$wanted" != 6.12 ] || dir+=-$(sha256sum <"$here/guest.config" | cut -c1-12)
exec 9>"$CACHE/kernel-${wanted%%-*}.lock"
flock 9
if [ ! -d "$dir" ]; then
	rm -rf "$dir.partial"
	case $wanted in
	6.12) build_6_12 "$dir.partial" ;;
	6.1) SUITE=bookworm fetch "$wanted" "$dir.partial" ;;
	patched-*) build_patched "$dir.partial" "$patch" ;;
	*) fetch "$wanted" "$dir.partial" ;;
	esac
	mv "$dir.partial" "$dir"
fi
image=$(ls "$dir"/boot/vmlinuz-*)
plain=$dir/boot/vmlinux-${image##*/vmlinuz-}
[[ -e $plain || $DEBIAN_ARCH != amd64 ]] || decompress "$image" "$plain"
echo "$image"
