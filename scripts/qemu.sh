#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Build QEMU 10.0 with the patches in lockstep/, and print its path.
# The cache model, caches.so, and the table of P-states, pstates.aml, lie beside it.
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
	cat "${patches[@]}" | patch -s -p1 >&2 || die "the patches do not apply to $tarball; use QEMU 10.0"

	# Debian strips the firmware from the tarball; the installed one serves.
	sed -i "s/^subdir('pc-bios')/roms = []/; /^subdir('tests')/d" meson.build
	echo CONFIG_I440FX=y >configs/devices/x86_64-softmmu/lockstep.mak
	logged qemu python3 -m venv "$work/venv"
	logged qemu "$work/venv/bin/pip" install meson==1.5.0 ninja pycotap distlib
	PATH=$work/venv/bin:$PATH
	logged qemu ./configure --python="$work/venv/bin/python3" --target-list=x86_64-softmmu \
		--without-default-features --without-default-devices --with-devices-x86_64=lockstep \
		--enable-tcg --enable-system --enable-plugins --disable-download --disable-debug-info --disable-werror \
		--disable-install-blobs --disable-qom-cast-debug --disable-stack-protector
	logged qemu ninja -C build qemu-system-x86_64
	install -Dm644 include/qemu/qemu-plugin.h "$dir/qemu-plugin.h"
	install build/qemu-system-x86_64 "$program"
}

build_models() {
	"$here/setup.sh" qemu
	read -ra glib < <(pkg-config --cflags glib-2.0)
	logged qemu gcc -O2 -Wall -Werror -shared -fPIC -I"$dir" "${glib[@]}" -o "$dir/caches.so" "$here/lockstep/caches.c"
	logged qemu iasl -p "$dir/pstates" "$here/lockstep/pstates.asl"
}

patches=("$here"/lockstep/{lockstep,hardware}.patch)
dir=$CACHE/qemu/$(cat "${patches[@]}" | sha256sum | cut -c1-12)
program=$dir/qemu-lockstep
exec 9>"$CACHE/qemu.lock"
flock 9
if [ ! -x "$program" ]; then
	work=$(mktemp -d "$CACHE/qemu.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	build
fi
models=$(cat "$here"/lockstep/{caches.c,pstates.asl} | sha256sum)
if ! grep -qsxF "$models" "$dir/models"; then
	build_models
	echo "$models" >"$dir/models"
fi
echo "$program"
