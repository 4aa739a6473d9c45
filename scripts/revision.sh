#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Usage: revision.sh REV
# Build scx_now as it is at a commit, and print its path.

shopt -s inherit_errexit
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/lib.sh
. "$here/lib.sh"

commit=$(git -C "$here" rev-parse -q --verify --end-of-options "$1^{commit}") ||
	die "'$1' is no commit; give one that 'git log' shows, or the path of a built scx_now"
dir=$CACHE/revisions
mkdir -p "$dir"
exec 9>"$dir/lock"
flock 9
if [ ! -x "$dir/$commit/scx_now" ]; then
	say "Building scx_now at $1"
	rm -rf "$dir/source"
	mkdir "$dir/source"
	# With new times on the files, cargo builds them again and keeps the dependencies.
	git -C "$here/.." archive "$commit" | tar -xm -C "$dir/source"
	cd "$dir/source"
	logged revision cargo build --release --locked -p scx_now --target-dir "$dir/target"
	install -Dt "$dir/$commit" "$dir/target/release/scx_now"
fi
echo "$dir/$commit/scx_now"
