/* Tests the register layout on the XSAVE areas of CPUs that the test may not be running on. The
 * offsets are those that CPUID leaf 0xd gives on those CPUs. */
#include "server/target/registers.h"

#include "tests/unit/unit.h"

struct cpu {
	uint64_t xcr0;
	size_t size;
	size_t opmask, zmm_upper, zmm_high, pkru; /* 0 if absent */
	size_t registers;
};

static const struct cpu cpus[] = {
	{0x2ff, 2696, 1088, 1152, 1664, 2688, 155},    /* Skylake server, with MPX */
	{0x602e7, 11008, 1088, 1152, 1664, 2688, 149}, /* Sapphire Rapids, with AMX */
	{0x207, 2696, 0, 0, 0, 2688, 77},              /* Alder Lake */
	{0x2e7, 2440, 832, 896, 1408, 2432, 149},      /* Zen 4 */
	{0x207, 2440, 0, 0, 0, 2432, 77},              /* Zen 3 */
	{0x7, 832, 0, 0, 0, 0, 76},                    /* Haswell */
};

struct cpu_state {
	struct register_set set;
	struct registers registers;
};

static void cpu_state_deinit(struct cpu_state *machine)
{
	register_set_deinit(&machine->set);
	registers_deinit(&machine->registers);
}

/* Fills the area so that no two places from which a register could be taken hold the same bytes. */
static void cpu_state_init(struct cpu_state *machine, const struct cpu *cpu, uint64_t in_use)
{
	*machine = (struct cpu_state){0};
	struct buffer *area = &machine->registers.xstate;
	area->data = buffer_reserve(area, cpu->size);
	for (uint16_t word = 0; area->size < cpu->size; word++)
		buffer_append(area, &word, sizeof(word));
	memcpy(area->data + 464, &cpu->xcr0, 8);
	memcpy(area->data + 512, &in_use, 8);
	struct xsave_layout layout = xsave_layout_of_area(area->data, area->size);
	xsave_fill_unused(&layout, area);
	register_set_init(&machine->set, &layout);
}

static size_t number_of(const struct cpu_state *machine, const char *name)
{
	for (size_t number = 0; number < machine->set.all.count; number++)
		if (!strcmp(machine->set.all.items[number].name, name))
			return number;
	fail_msg("no %s", name);
	return 0;
}

static void check_place(const struct cpu_state *machine, const char *name, size_t offset,
			size_t size)
{
	uint8_t value[REGISTER_MAX_SIZE];
	size_t number = number_of(machine, name);
	assert_int_equal(machine->set.all.items[number].size, size);
	assert_true(registers_get(&machine->set, &machine->registers, number, value));
	assert_memory_equal(value, machine->registers.xstate.data + offset, size);
}

TEST(each_register_comes_from_its_vendors_offset)
{
	for (const struct cpu *cpu = cpus; cpu < cpus + ARRAY_SIZE(cpus); cpu++) {
		CLEANUP(cpu_state_deinit) struct cpu_state machine;
		cpu_state_init(&machine, cpu, cpu->xcr0);
		assert_int_equal(machine.set.all.count, cpu->registers);
		check_place(&machine, "st7", 144, 10);
		check_place(&machine, "xmm15", 400, 16);
		check_place(&machine, "ymm15h", 816, 16);
		if (cpu->pkru)
			check_place(&machine, "pkru", cpu->pkru, 4);
		if (!cpu->opmask)
			continue;
		check_place(&machine, "k7", cpu->opmask + 56, 8);
		check_place(&machine, "zmm15h", cpu->zmm_upper + 480, 32);
		check_place(&machine, "xmm17", cpu->zmm_high + 64, 16);
		check_place(&machine, "ymm17h", cpu->zmm_high + 80, 16);
		check_place(&machine, "zmm31h", cpu->zmm_high + 992, 32);
	}
}

TEST(an_unused_component_reads_as_zero_until_it_is_written)
{
	CLEANUP(cpu_state_deinit) struct cpu_state machine;
	cpu_state_init(&machine, &cpus[3], 0);
	const uint8_t zeros[REGISTER_MAX_SIZE] = {0};
	uint8_t value[REGISTER_MAX_SIZE];
	assert_true(registers_get(&machine.set, &machine.registers, number_of(&machine, "fctrl"),
				  value));
	assert_memory_equal(value, "\x7f\x03\0", 4);
	size_t number = number_of(&machine, "zmm20h");
	assert_true(registers_get(&machine.set, &machine.registers, number, value));
	assert_memory_equal(value, zeros, sizeof(zeros));
	value[31] = 9;
	assert_true(registers_set(&machine.set, &machine.registers, number, value));
	assert_int_equal(machine.registers.xstate.data[1408 + 5 * 64 - 1], 9);
	assert_int_equal(machine.registers.xstate.data[512], 1 << XSAVE_ZMM_HIGH);
}

TEST(a_trace_that_kept_only_the_pc_has_no_other_register)
{
	CLEANUP(cpu_state_deinit) struct cpu_state machine = {.registers.known = GENERAL_BIT(rip)};
	register_set_init(&machine.set, &(struct xsave_layout){0});
	const struct register_info *last = &machine.set.all.items[REGISTERS_UNDESCRIBED - 1];
	assert_int_equal(last->position + last->size, 560);
	uint8_t value[REGISTER_MAX_SIZE];
	for (size_t number = 0; number < machine.set.all.count; number++)
		assert_int_equal(registers_get(&machine.set, &machine.registers, number, value),
				 number == REGISTER_RIP);
}

/* With an argument, prints the description of the CPU that has every feature, for GDB to judge. */
int main(int argc, char **argv)
{
	(void)argv;
	if (argc > 1) {
		CLEANUP(cpu_state_deinit) struct cpu_state machine;
		CLEANUP(buffer_deinit) struct buffer xml = {0};
		cpu_state_init(&machine, &cpus[0], 0);
		register_set_describe(&machine.set, &xml);
		return write(STDOUT_FILENO, xml.data, xml.size) < 0;
	}
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_register_comes_from_its_vendors_offset),
		cmocka_unit_test(an_unused_component_reads_as_zero_until_it_is_written),
		cmocka_unit_test(a_trace_that_kept_only_the_pc_has_no_other_register),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
