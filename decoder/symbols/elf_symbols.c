#include "decoder/symbols/elf_symbols.h"

size_t elf_symbol_cold_parent(const char *text)
{
	const char *suffix = strstr(text, ".cold");
	return suffix ? suffix - text : 0;
}

bool elf_symbol_next(const struct module *module, struct elf_symbol *symbol)
{
	for (int i = symbol->index + 1; i < dwfl_module_getsymtab(module->handle); i++) {
		GElf_Sym entry;
		GElf_Addr address;
		GElf_Word section;
		const char *text = dwfl_module_getsym_info(module->handle, i, &entry, &address,
							   &section, NULL, NULL);
		if (!text || !*text)
			continue;
		/* In Rust's older mangling, dots are part of the name itself. */
		bool rust = strstr(text, "..") || strchr(text, '$');
		*symbol = (struct elf_symbol){
			.index = i,
			.text = text,
			.plain_length = (int)strcspn(text, rust ? "@" : "@."),
			.range = range_sized(address - module->elf_bias, entry.st_size),
			.type = GELF_ST_TYPE(entry.st_info),
			.defined = section != SHN_UNDEF,
			.exported = GELF_ST_BIND(entry.st_info) != STB_LOCAL,
			.piece = elf_symbol_cold_parent(text) || strstr(text, ".part."),
			.clone = strstr(text, ".isra") || strstr(text, ".constprop"),
		};
		symbol->is_function = (symbol->type == STT_FUNC || symbol->type == STT_GNU_IFUNC ||
				       (symbol->type == STT_NOTYPE && symbol->exported)) &&
				      symbol->defined && section != SHN_ABS &&
				      module_has_code(module, symbol->range.begin);
		return true;
	}
	return false;
}
