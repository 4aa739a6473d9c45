#!/usr/bin/env bash
# SPDX-License-Identifier: GPL-2.0-only
# Usage: cache.sh NAME
# Print the path that NAME has in the cache.

# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

echo "$CACHE/$1"
