// SPDX-License-Identifier: GPL-2.0-only
/*
 * A QEMU plugin that gives lockstep CPUs caches, and profiles the guest exactly. Needs hardware.patch.
 *
 *   -plugin caches.so,llc=CPUS[,node=CPUS,node_mb=MB][,charge=0][,profile=FILE]
 *
 * Each CPU has 1 MiB of its own, and each LLC CPUs share 32 MiB. A line has one writer or many readers. A miss
 * stalls the CPU, unless charge=0. Times are in instructions, so use it at shift=0.
 * Each NUMA node has the next so many CPUs and MB of memory. Whatever comes from another node costs 1.7 times as much.
 * The guest steers it with a no-op, `nopl 0x4c4b000N(%rax)`: 1 starts, 2 clears the counts, 3 reports them and stops.
 * A report appends "PC INSTRUCTIONS TRANSFERS STALL" for each block to FILE.
 */
#include <qemu-plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

QEMU_PLUGIN_EXPORT int qemu_plugin_version = QEMU_PLUGIN_VERSION;

enum { CPUS = 64, WAYS = 4, OWN_SETS = (1 << 20) / 64 / WAYS, LLC_LINES = (32 << 20) / 64, LLC_WAYS = 16, LINES = 1 << 27, BLOCKS = 1 << 20 };
enum { LLC_HIT_NS = 12, NEAR_NS = 25, FAR_NS = 80, MEMORY_NS = 80, REMOTE_NS = 136, STREAM_GAIN = 8 };

struct block { uint64_t pc, length, insns, transfers, stall; };
struct cpu { uint32_t tags[OWN_SETS][WAYS], last_miss[4], turn; }; /* a tag is line * 2 + writable, newest first */

static struct cpu cpus[CPUS];
static struct block blocks[BLOCKS];
static uint64_t *holders;
static uint32_t *llcs;
static unsigned nr_blocks, llc_cpus = CPUS, node_cpus = CPUS, node_mb = 1 << 20, charge = 1, running;
static const char *profile;
static qemu_plugin_id_t self;

static uint32_t *set_of(unsigned cpu, uint32_t line) { return cpus[cpu].tags[(line ^ line >> 12) % OWN_SETS]; }

/* The way of the LLC of @cpu that has @line, or else an empty one, or any. */
static uint32_t *llc_of(unsigned cpu, uint32_t line)
{
	uint32_t *set = &llcs[cpu / llc_cpus * LLC_LINES + (line ^ line >> 15) % (LLC_LINES / LLC_WAYS) * LLC_WAYS];
	static uint32_t turn;
	int way = (turn = turn * 69069 + 1) >> 28;

	for (int w = 0; w < LLC_WAYS; w++) {
		if (set[w] == line)
			return &set[w];
		way = set[w] ? way : w;
	}
	return &set[way];
}

/* Takes the line from @cpu, or only its right to write. Returns whether it had that right. */
static bool demote(unsigned cpu, uint32_t line, bool take)
{
	uint32_t *set = set_of(cpu, line);

	for (int w = 0; w < WAYS; w++)
		if (set[w] >> 1 == line) {
			bool dirty = set[w] & 1;
			set[w] = take ? 0 : line << 1;
			return dirty;
		}
	return false;
}

/* Hardware prefetches runs of lines. */
static bool continues_stream(struct cpu *c, uint32_t line)
{
	for (int i = 0; i < 4; i++)
		if (line - c->last_miss[i] == 1) {
			c->last_miss[i] = line;
			return true;
		}
	c->last_miss[c->turn++ % 4] = line;
	return false;
}

static void miss(unsigned cpu, uint32_t line, bool store, bool held, struct block *b)
{
	unsigned memory_ns = (line >> 14) / node_mb == cpu / node_cpus ? MEMORY_NS : REMOTE_NS;
	unsigned ns = held ? 0 : *llc_of(cpu, line) == line ? LLC_HIT_NS : memory_ns, transfer = 0;

	for (uint64_t others = holders[line] & ~(1ULL << cpu); others; others &= others - 1) {
		unsigned other = __builtin_ctzll(others);
		unsigned cost = other / llc_cpus == cpu / llc_cpus ? NEAR_NS : other / node_cpus == cpu / node_cpus ? FAR_NS : REMOTE_NS;

		if ((demote(other, line, store) || store) && cost > transfer)
			transfer = cost;
	}
	for (unsigned first = 0; store && first < (unsigned)qemu_plugin_num_vcpus(); first += llc_cpus)
		if (*llc_of(first, line) == line)
			*llc_of(first, line) = 0;
	*llc_of(cpu, line) = line;
	holders[line] = (store ? 0 : holders[line]) | 1ULL << cpu;
	ns = transfer ?: ns;
	if (ns && continues_stream(&cpus[cpu], line))
		ns = ns / STREAM_GAIN + 1;
	b->transfers += !!transfer;
	b->stall += ns;
	if (charge)
		qemu_plugin_stall(ns);
}

static void on_access(unsigned cpu, qemu_plugin_meminfo_t info, uint64_t vaddr, void *block)
{
	struct qemu_plugin_hwaddr *where = qemu_plugin_get_hwaddr(info, vaddr);
	bool store = qemu_plugin_mem_is_store(info), held;
	uint32_t line, *set, tag;
	int w = 0;

	if (!where || qemu_plugin_hwaddr_is_io(where))
		return;
	line = qemu_plugin_hwaddr_phys_addr(where) / 64 % LINES;
	set = set_of(cpu, line);
	while (w < WAYS - 1 && set[w] >> 1 != line)
		w++;
	held = set[w] >> 1 == line;
	tag = (held ? set[w] : line << 1) | store;
	if (!held)
		holders[set[w] >> 1] &= ~(1ULL << cpu);
	if (tag != set[w])
		miss(cpu, line, store, held, block);
	for (; w; w--)
		set[w] = set[w - 1];
	set[0] = tag;
}

static void on_block(unsigned cpu, void *block) { ((struct block *)block)->insns += ((struct block *)block)->length; }

static void report(void)
{
	FILE *file = profile ? fopen(profile, "a") : NULL;

	if (!file)
		return;
	for (struct block *b = blocks; b < blocks + nr_blocks; b++)
		if (b->insns)
			fprintf(file, "%lx %lu %lu %lu\n", b->pc, b->insns, b->transfers, b->stall);
	fclose(file);
}

static void install(qemu_plugin_id_t id);

static void on_command(unsigned cpu, void *command)
{
	if ((long)command == 3)
		report();
	for (unsigned i = 0; i < nr_blocks; i++)
		blocks[i] = (struct block){ .pc = blocks[i].pc, .length = blocks[i].length };
	if ((long)command != 2) {
		running = (long)command == 1;
		qemu_plugin_reset(self, install);
	}
}

static void on_translation(qemu_plugin_id_t id, struct qemu_plugin_tb *tb)
{
	size_t length = qemu_plugin_tb_n_insns(tb);
	struct block *b = running && nr_blocks < BLOCKS ? &blocks[nr_blocks++] : NULL;

	if (b) {
		*b = (struct block){ .pc = qemu_plugin_tb_vaddr(tb), .length = length };
		qemu_plugin_register_vcpu_tb_exec_cb(tb, on_block, QEMU_PLUGIN_CB_NO_REGS, b);
	}
	for (size_t i = 0; i < length; i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(tb, i);
		unsigned char code[8];

		if (qemu_plugin_insn_data(insn, code, 8) == 7 && !memcmp(code, "\x0f\x1f\x80", 3) && !memcmp(code + 4, "\0KL", 3))
			qemu_plugin_register_vcpu_insn_exec_cb(insn, on_command, QEMU_PLUGIN_CB_NO_REGS, (void *)(long)code[3]);
		else if (b)
			qemu_plugin_register_vcpu_mem_cb(insn, on_access, QEMU_PLUGIN_CB_NO_REGS, QEMU_PLUGIN_MEM_RW, b);
	}
}

/* Runs after every translation has been dropped, so their blocks can go too. */
static void install(qemu_plugin_id_t id)
{
	nr_blocks = 0;
	qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
}

QEMU_PLUGIN_EXPORT int qemu_plugin_install(qemu_plugin_id_t id, const qemu_info_t *info, int argc, char **argv)
{
	for (int i = 0; i < argc; i++)
		if (!strncmp(argv[i], "profile=", 8))
			profile = strdup(argv[i] + 8);
		else if (sscanf(argv[i], "llc=%u", &llc_cpus) != 1 && sscanf(argv[i], "charge=%u", &charge) != 1 &&
			 sscanf(argv[i], "node=%u", &node_cpus) != 1 && sscanf(argv[i], "node_mb=%u", &node_mb) != 1)
			return -1;
	if (info->system.max_vcpus > CPUS || !llc_cpus || !node_cpus || !node_mb)
		return -1;
	holders = calloc(LINES, sizeof *holders);
	llcs = calloc((size_t)CPUS * LLC_LINES, sizeof *llcs);
	install(self = id);
	return 0;
}
