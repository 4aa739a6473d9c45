#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Usage: kernel.sh [newest | rt | lazy | SERIES | /path/to/vmlinuz]
# Print the path of a kernel image with sched_ext, fetching or building it first.
# Beside it lie its configuration, as config-RELEASE, and the image decompressed, as vmlinux-RELEASE.

shopt -s inherit_errexit
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/lib.sh
. "$here/lib.sh"

SUITE=trixie-backports

# releases [FLAVOUR]: every release in the suite that has an image, oldest first.
releases() {
	suite_apt $SUITE apt-cache pkgnames linux- |
		sed -nE 's/^linux-(image|binary|binary-unsigned)-([0-9.]+\+deb[0-9]+-'"${1:+$1-}$DEBIAN_ARCH"')$/\2/p' | sort -uV
}

# Print the first of these packages that the suite has, if any.
first_known() {
	local name
	for name; do
		if suite_apt $SUITE apt-cache show "$name" 2>/dev/null | grep '^Filename:' >/dev/null; then
			echo "$name"
			return
		fi
	done
}

fetch() {
	local series=$1 dir=$2 release packages
	suite_update $SUITE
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
	unpack $SUITE "$dir" "${packages[@]}"
	mkdir -p "$dir/boot"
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

# Debian's own 6.12 has sched_ext switched off. This is also the one kernel that ticks at 1000 Hz.
build_6_12() {
	local dir=$1 source objects=$CACHE/src/objects-6.12 release
	"$here/setup.sh" kernel
	source=$(kernel_source trixie 6.12)
	say "Building Linux 6.12 (about 15 minutes on two cores)"
	logged kernel-6.12 make -C "$source" O="$objects" KCONFIG_ALLCONFIG="$here/guest.config" allnoconfig
	logged kernel-6.12 make -C "$objects" -j"$(nproc)" bzImage
	release=$(cat "$objects/include/config/kernel.release")
	mkdir -p "$dir/boot"
	cp "$objects/arch/x86/boot/bzImage" "$dir/boot/vmlinuz-$release"
	cp "$objects/.config" "$dir/boot/config-$release"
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
if [[ $wanted == */* ]]; then
	[ -f "$wanted" ] || die "there is no kernel image at $wanted; give KERNEL= a vmlinuz, or a series such as 6.18"
	realpath "$wanted"
	exit
fi

dir=$CACHE/kernels/$wanted
[ "$DEBIAN_ARCH" = amd64 ] || dir+=-$DEBIAN_ARCH
[ "$wanted" != 6.12 ] || dir+=-$(sha256sum <"$here/guest.config" | cut -c1-12)
exec 9>"$CACHE/kernel-$wanted.lock"
flock 9
if [ ! -d "$dir" ]; then
	rm -rf "$dir.partial"
	if [ "$wanted" = 6.12 ]; then build_6_12 "$dir.partial"; else fetch "$wanted" "$dir.partial"; fi
	mv "$dir.partial" "$dir"
fi
image=$(ls "$dir"/boot/vmlinuz-*)
plain=$dir/boot/vmlinux-${image##*/vmlinuz-}
[[ -e $plain || $DEBIAN_ARCH != amd64 ]] || decompress "$image" "$plain"
echo "$image"
