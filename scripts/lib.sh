# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0-only
# Shared by the set-up scripts: the cache, progress lines, and Debian packages
# that are unpacked but never installed.

set -euo pipefail

CACHE=${SCX_NOW_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/scx_now}
mkdir -p "$CACHE"

say() { printf '==> %s\n' "$*" >&2; }

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

# logged NAME COMMAND...: run a long command quietly, and show its end if it fails.
logged() {
	local log=$CACHE/$1.log
	shift
	"$@" >"$log" 2>&1 || {
		tail -n 30 "$log" >&2
		die "'$1' failed; all of its output is in $log"
	}
}

# The Debian mirror that this machine already uses. Ubuntu has none, but its debootstrap knows one.
mirror() {
	local uri=${DEBIAN_MIRROR:-}
	if [ -z "$uri" ] && command -v apt-get >/dev/null; then
		# shellcheck disable=SC2016 # apt expands this, not the shell
		uri=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
	fi
	if [ -z "$uri" ] && grep -qsx ID=ubuntu /etc/os-release; then
		"$(dirname "${BASH_SOURCE[0]}")/setup.sh" mirror >&2
		uri=$(sed -n 's/^DEF_MIRROR="\(.*\)"/\1/p' /usr/sbin/debootstrap)
	fi
	[ -n "$uri" ] || die "apt knows no Debian mirror; run 'apt-get update', or set DEBIAN_MIRROR"
	echo "$uri"
}

# suite_apt SUITE TOOL ARGS...: apt on a private copy of one suite's lists, for DEBIAN_ARCH.
DEBIAN_ARCH=${DEBIAN_ARCH:-amd64}
suite_apt() {
	local dir=$CACHE/apt/$DEBIAN_ARCH/$1 tool=$2
	shift 2
	"$tool" -o APT::Architecture="$DEBIAN_ARCH" -o APT::Architectures="$DEBIAN_ARCH" \
		-o Dir::Etc::sourcelist="$dir/sources.list" -o Dir::Etc::sourceparts=/dev/null \
		-o Dir::State::lists="$dir/lists" -o Dir::State::status=/dev/null \
		-o Dir::Cache="$dir/cache" -o APT::Sandbox::User="$(id -un)" "$@"
}

# suite_update SUITE [deb-src]: fetch those lists. The sources' copy is called SUITE-deb-src.
suite_update() {
	local name=$1${2:+-$2} dir uri
	dir=$CACHE/apt/$DEBIAN_ARCH/$name
	command -v apt-get >/dev/null ||
		die "apt-get is missing, so nothing can be fetched from Debian; pass KERNEL=/path/to/vmlinuz"
	uri=$(mirror)
	mkdir -p "$dir/lists/partial" "$dir/cache"
	echo "${2:-deb} [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $uri $1 main" >"$dir/sources.list"
	# apt fails, rather than wait, if another of these scripts is updating the same lists.
	(flock 8 && logged "apt-$name" suite_apt "$name" apt-get update) 8>"$dir/lock"
}

# unpack SUITE DIR PACKAGE...
unpack() {
	local suite=$1 dir=$2 debs deb
	shift 2
	debs=$(mktemp -d "$CACHE/debs.XXXXXX")
	(cd "$debs" && logged download suite_apt "$suite" apt-get download "$@")
	mkdir -p "$dir"
	for deb in "$debs"/*.deb; do dpkg-deb -x "$deb" "$dir"; done
	rm -r "$debs"
}

# kernel_source SUITE SERIES: print the directory of Debian's source for a series.
kernel_source() {
	local dir=$CACHE/src/linux-source-$2 tmp=$CACHE/src/partial-$2
	if [ ! -d "$dir" ]; then
		say "Fetching the source of Linux $2"
		suite_update "$1"
		rm -rf "$tmp"
		unpack "$1" "$tmp" "linux-source-$2"
		tar -C "$tmp" -xf "$tmp/usr/src/linux-source-$2.tar.xz"
		mv "$tmp/linux-source-$2" "$dir"
		rm -r "$tmp"
	fi
	echo "$dir"
}
