#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Gather the real programs of the benchmark, and print their directory. Debian's packages are only
# unpacked, since installing them would start their servers on this machine.
# schbench is built from its repository, or from the file that SCHBENCH_SOURCE names.

shopt -s inherit_errexit
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/lib.sh
. "$here/lib.sh"

SCHBENCH_REPOSITORY=https://github.com/masoncl/schbench
SCHBENCH_COMMIT=24e32b8
PACKAGES=(redis-tools nginx wrk postgresql-15 sysbench memcached libmemcached-tools dbench)

dir=$CACHE/programs-$(cat "$0" "$here/../bench/src/stencil.c" | sha256sum | cut -c1-12)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# What `pgbench -i` would make, but with no server.
make_database() {
	local bin=$work/usr/lib/postgresql/15/bin as=()
	mkdir "$work/data"
	if [ "$(id -u)" = 0 ]; then
		chown -R nobody "$work"
		as=(setpriv --reuid nobody --regid nogroup --clear-groups)
	fi
	cd "$work"
	TZ=GMT logged initdb "${as[@]}" "$bin/initdb" -D data -U bench -A trust --no-locale --no-sync --wal-segsize 1
	sed -i '/timezone/d' data/postgresql.conf
	logged initdb "${as[@]}" "$bin/postgres" --single -F -c min_wal_size=2 -c max_wal_size=4 -D data postgres <<-'SQL'
		create table pgbench_branches as select 1 bid, 0 bbalance
		create table pgbench_accounts as select aid, 1 bid, 0 abalance, ''::char(84) filler from generate_series(1, 100000) aid
		alter table pgbench_accounts add primary key (aid)
		vacuum freeze analyze
	SQL
	rm -r data/base/[14]
}

unpack_servers() {
	local new=$dir.partial
	"$here/setup.sh" programs
	say "Fetching ${PACKAGES[*]}"
	suite_update bookworm
	unpack bookworm "$work" "${PACKAGES[@]}"
	make_database
	rm -rf "$new"
	mkdir -p "$new/postgres"
	# One program, which looks at the name that it was started by.
	cp usr/bin/redis-check-rdb "$new/redis-server"
	cp usr/bin/{redis-benchmark,wrk} usr/sbin/nginx usr/lib/postgresql/15/bin/pgbench "$new"
	cp usr/bin/{sysbench,memcached,memcaslap,tbench,tbench_srv} "$new"
	# tbench plays this over and over.
	head -n 20000 usr/share/dbench/client.txt >"$new/client.txt"
	logged stencil gcc -O2 -fno-tree-vectorize -Wall -Werror -fopenmp "$here/../bench/src/stencil.c" -o "$new/stencil"
	cp -r --parents data usr/lib/postgresql/15/{bin/postgres,lib/plpgsql.so} \
		usr/share/postgresql/15/timezonesets "$new/postgres"
	suite_apt bookworm apt-cache show --no-all-versions "${PACKAGES[@]}" |
		awk '/^Package:/ { name = $2 } /^Version:/ { print name, $2 }' >"$new/versions"
	mv "$new" "$dir"
}

build_schbench() {
	local source=${SCHBENCH_SOURCE:-$work/schbench/schbench.c}
	if [ -z "${SCHBENCH_SOURCE:-}" ] && ! {
		timeout 60 git clone -q $SCHBENCH_REPOSITORY "$work/schbench" &&
			git -C "$work/schbench" checkout -q $SCHBENCH_COMMIT
	} 2>/dev/null; then
		echo "$SCHBENCH_REPOSITORY cannot be reached; set SCHBENCH_SOURCE to schbench.c at $SCHBENCH_COMMIT" \
			>"$dir/schbench.missing"
		return
	fi
	logged schbench gcc -O2 -pthread "$source" -lm -o "$dir/schbench"
	rm -f "$dir/schbench.missing"
	echo "schbench $SCHBENCH_COMMIT" >>"$dir/versions"
}

[ -d "$dir" ] || unpack_servers
[ -x "$dir/schbench" ] || build_schbench
echo "$dir"
