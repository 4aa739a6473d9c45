#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Usage: deb.sh BUILD_DIRECTORY
# Make a Debian package of what `make install` installs, beside the built program.

shopt -s inherit_errexit
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

bin=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
umask 022

logged deb make install PREFIX=/usr DESTDIR="$root"
gzip -9n "$root/usr/share/man/man8/scx_now.8"
mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
install -Dm644 LICENSE "$root/usr/share/doc/scx-now/copyright"
install -Dt "$root/DEBIAN" packaging/postinst packaging/prerm packaging/postrm
echo /etc/default/scx_now >"$root/DEBIAN/conffiles"

# dpkg-shlibdeps insists on this file.
mkdir "$work/debian"
touch "$work/debian/control"
depends=$(cd "$work" && dpkg-shlibdeps -O "$root/usr/bin/scx_now" 2>/dev/null)
version=$("$bin/scx_now" -V | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)

cat >"$root/DEBIAN/control" <<CONTROL
Package: scx-now
Version: $version
Architecture: $architecture
Maintainer: scx_now maintainers
Section: admin
Priority: optional
Depends: ${depends#*=}
Description: CPU scheduler in which a task that uses less than its share runs now
 A sched_ext scheduler for audio, games and latency-bound services that run
 beside builds and batch jobs. It needs Linux 6.12 or later with sched_ext.
CONTROL

rm -f "$bin"/scx-now_*.deb
package=$bin/scx-now_${version}_$architecture.deb
logged deb dpkg-deb --root-owner-group --build "$root" "$package"
say "Built $package"
