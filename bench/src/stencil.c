// SPDX-License-Identifier: GPL-2.0-only
/* The benchmark's OpenMP program: `stencil THREADS` sweeps a grid for a second. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	SIDE = 512
};

static int grids[2][SIDE][SIDE];

static void sweep(int to[SIDE][SIDE], int from[SIDE][SIDE], int threads)
{
#pragma omp parallel for num_threads(threads)
	for (int y = 1; y < SIDE - 1; y++)
		for (int x = 1; x < SIDE - 1; x++)
			to[y][x] = (from[y - 1][x] + from[y + 1][x] + from[y][x - 1] +
				    from[y][x + 1]) >>
				   2;
}

int main(int argc, char **argv)
{
	int threads = argc > 1 ? atoi(argv[1]) : 1, sweeps = 0;
	double start;

	/* These take the page faults. */
	sweep(grids[0], grids[1], threads);
	sweep(grids[1], grids[0], threads);
	for (start = omp_get_wtime(); omp_get_wtime() < start + 1; sweeps++)
		sweep(grids[sweeps % 2], grids[1 - sweeps % 2], threads);
	printf("sweeps a second: %.1f\n", sweeps / (omp_get_wtime() - start));
	return 0;
}
