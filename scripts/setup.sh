#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Usage: setup.sh GROUP...
# Install the packages that a job needs on Debian and Ubuntu. On Fedora and Arch, print the command.

here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/lib.sh
. "$here/lib.sh"

OLDEST_RUST=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$here/../Cargo.toml")

# A proof is a command, or a pattern of files.
have() {
	case $1 in
	/*) compgen -G "$1" >/dev/null ;;
	*) PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null ;;
	esac
}

# Where clang is new enough under its plain name, and libraries lie in other directories.
have_elsewhere() {
	case $1 in
	*/libclang.so) have "/usr/lib*/libclang.so*" ;;
	*) have "${1%-19}" ;;
	esac
}

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# A new machine is often still upgrading itself.
LOCK_SECONDS=900

# apt can be told to wait for dpkg's lock, but not for that of its own lists.
update() {
	local log=$CACHE/apt-update.log deadline=$((SECONDS + LOCK_SECONDS))
	until as_root env LC_ALL=C apt-get update >"$log" 2>&1; do
		if ! grep -q 'Could not get lock' "$log" || ((SECONDS > deadline)); then return 1; fi
		sleep 5
	done
}

install() {
	logged apt-install as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get -o DPkg::Lock::Timeout=$LOCK_SECONDS install -y --no-install-recommends "$@"
}

# Debian 12's own QEMU 7.2 distorts counted time.
install_backported_qemu() {
	local list=/etc/apt/sources.list.d/scx_now-backports.list uri
	if ! apt-cache policy | grep bookworm-backports >/dev/null; then
		uri=$(mirror)
		say "Adding bookworm-backports in $list, for QEMU"
		echo "deb $uri bookworm-backports main" | as_root tee $list >/dev/null
		update || die "apt-get update failed; its output is in $CACHE/apt-update.log"
	fi
	install -t bookworm-backports "$@"
}

rust=$(cargo -V 2>/dev/null | cut -d' ' -f2) || true
printf '%s\n' "$OLDEST_RUST" "$rust" | sort -CV ||
	die "this needs Rust $OLDEST_RUST or later, and found ${rust:-none}; install rustup, and run 'rustup default stable'"

# shellcheck disable=SC1090 # it belongs to the machine
read -r codename family < <(. "${OS_RELEASE:-/etc/os-release}" && echo "${VERSION_CODENAME:-none} $ID ${ID_LIKE:-}")

missing=()
for group; do
	grep -q "^$group " "$here/packages.txt" || die "unknown group '$group'; see scripts/packages.txt"
	while read -r _ proof debian fedora arch; do
		case $family in
		*debian*) have "$proof" || missing+=("$debian") ;;
		*fedora*) have_elsewhere "$proof" || missing+=("$fedora") ;;
		*arch*) have_elsewhere "$proof" || missing+=("$arch") ;;
		*) have_elsewhere "$proof" || [ "$fedora" = - ] || missing+=("$debian") ;;
		esac
	done < <(grep "^$group " "$here/packages.txt")
done
mapfile -t missing < <(printf '%s\n' "${missing[@]}" | grep -vxe - -e '' | LC_ALL=C sort -u)
[ ${#missing[@]} -gt 0 ] || exit 0

case $family in
*debian*) ;;
*fedora*) die "packages are missing; run: sudo dnf install ${missing[*]}" ;;
*arch*) die "packages are missing; run: sudo pacman -S --needed ${missing[*]}" ;;
*) die "install your distribution's equivalents of Debian's ${missing[*]}" ;;
esac

say "Installing ${missing[*]}"
# A broken third-party source must not stop us; a real lack shows in the install.
update || true
mapfile -t emulators < <(printf '%s\n' "${missing[@]}" | grep ^qemu-)
if [[ $codename = bookworm && ${#emulators[@]} -gt 0 ]]; then install_backported_qemu "${emulators[@]}"; fi
install "${missing[@]}"
