#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Build QEMU 10.0 with lockstep.patch, and print its path.
# The source is Debian's, or the tarball that QEMU_TARBALL names.

shopt -s inherit_errexit
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/lib.sh
. "$here/lib.sh"

# Only the upstream tarball is needed, and a mirror may have dropped the rest of the package.
fetch() {
	local suite uri hash
	for suite in bookworm-backports trixie; do
		suite_update $suite deb-src
		read -r uri _ _ hash < <(suite_apt $suite-deb-src apt-get source --print-uris qemu |
			grep -E 'qemu_10\.0\..*\.orig\.tar\.xz' | tr -d "'") || continue
		/usr/lib/apt/apt-helper -qq -o APT::Sandbox::User="$(id -un)" download-file "$uri" "$1" "$hash" >&2 &&
			return
	done
	die "Debian has no source of QEMU 10.0; get qemu-10.0.x.tar.xz from qemu.org, and set QEMU_TARBALL to its path"
}

build() {
	local tarball=${QEMU_TARBALL:-$work/qemu.tar.xz}
	"$here/setup.sh" qemu
	say "Building QEMU with lockstep (about five minutes)"
	[ -n "${QEMU_TARBALL:-}" ] || fetch "$tarball"
	mkdir "$work/src"
	tar -xf "$tarball" -C "$work/src" --strip-components=1 --no-same-owner ||
		die "cannot unpack $tarball; set QEMU_TARBALL to a source tarball of QEMU 10.0"
	cd "$work/src"
	patch -s -p1 <"$here/lockstep.patch" >&2 || die "lockstep.patch does not apply to $tarball; use QEMU 10.0"

	# Debian strips the firmware from the tarball; the installed one serves.
	sed -i "s/^subdir('pc-bios')/roms = []/; /^subdir('tests')/d" meson.build
	echo CONFIG_I440FX=y >configs/devices/x86_64-softmmu/lockstep.mak
	logged qemu python3 -m venv "$work/venv"
	logged qemu "$work/venv/bin/pip" install meson==1.5.0 ninja pycotap distlib
	PATH=$work/venv/bin:$PATH
	logged qemu ./configure --python="$work/venv/bin/python3" --target-list=x86_64-softmmu \
		--without-default-features --without-default-devices --with-devices-x86_64=lockstep \
		--enable-tcg --enable-system --disable-download --disable-debug-info --disable-werror \
		--disable-install-blobs --disable-qom-cast-debug --disable-stack-protector
	logged qemu ninja -C build qemu-system-x86_64
	install -D build/qemu-system-x86_64 "$program"
}

program=$CACHE/qemu/lockstep-$(sha256sum <"$here/lockstep.patch" | cut -c1-12)
exec 9>"$CACHE/qemu.lock"
flock 9
if [ ! -x "$program" ]; then
	work=$(mktemp -d "$CACHE/qemu.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	build
fi
echo "$program"
