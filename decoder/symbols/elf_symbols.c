#include "decoder/symbols/elf_symbols.h"

#include <fnmatch.h>

enum suffix_kind {
	SUFFIX_SAME,   /* The code is the function, with its own arguments. */
	SUFFIX_CLONE,  /* The code is the function, but its arguments may have changed. */
	SUFFIX_PART,   /* The code is the rest of a function whose start may be inlined. */
	SUFFIX_BLOCKS, /* The code is some of the function's blocks, which it jumps to. */
};

static const struct suffix_word {
	const char *pattern;
	enum suffix_kind kind;
	bool numbered; /* The word counts only if a number follows it. */
} suffix_words[] = {
	{"@(constprop|isra|clone|specialized)", SUFFIX_CLONE, true},
	{"@(argprom|argelim)", SUFFIX_CLONE},
	{"@(lto_priv|llvm|__uniq)", SUFFIX_SAME, true},
	{"@(localalias|ifunc|abi0|abiinternal)", SUFFIX_SAME},
	/* These are the versions of a function for different CPUs. */
	{"@(default|arch_*|avx*|sse*|ssse3|mmx|popcnt|bmi*|fma*|xop|aes|pclmul)", SUFFIX_SAME},
	{"part", SUFFIX_PART, true},
	{"__part", SUFFIX_BLOCKS, true},
	{"@(cold|eh)", SUFFIX_BLOCKS},
};

static const struct suffix_word *find_suffix(const char *start, const char *end, bool numbered,
					     bool is_go)
{
	AUTO_FREE char *word = xasprintf("%.*s", (int)(end - start), start);
	bool may_be_name = is_go && !numbered && strncmp(word, "abi", 3) != 0;
	for (size_t i = 0; !may_be_name && i < ARRAY_SIZE(suffix_words); i++)
		if ((numbered || !suffix_words[i].numbered) &&
		    !fnmatch(suffix_words[i].pattern, word, FNM_EXTMATCH))
			return &suffix_words[i];
	return NULL;
}

struct symbol_suffixes elf_symbol_suffixes(const char *text, bool is_go)
{
	struct symbol_suffixes found = {0};
	const char *end = strchrnul(text, '@'), *part_end = NULL;
	for (;;) {
		const char *word_end = end, *dot;
		while ((dot = memrchr(text, '.', word_end - text)) && dot + 1 < word_end &&
		       dot + 1 + strspn(dot + 1, "0123456789") == word_end)
			word_end = dot;
		const struct suffix_word *word =
			dot && dot > text ? find_suffix(dot + 1, word_end, word_end < end, is_go)
					  : NULL;
		if (!word) {
			/* A number alone tells local names apart. Rust's older symbols hold dots,
			 * and end with an E. */
			if (word_end > text &&
			    (!dot || (symbol_is_mangled(text) && word_end[-1] == 'E')))
				end = word_end;
			break;
		}
		found.clone |= word->kind == SUFFIX_CLONE;
		found.piece |= word->kind >= SUFFIX_PART;
		if (word->kind == SUFFIX_PART && !part_end)
			part_end = end;
		if (word->kind == SUFFIX_BLOCKS)
			found.parent_length = (int)(dot - text);
		end = dot;
	}
	found.plain_length = (int)(end - text);
	found.part_length = part_end ? (int)(part_end - end) : 0;
	return found;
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
		struct symbol_suffixes suffixes = elf_symbol_suffixes(text, module->is_go);
		*symbol = (struct elf_symbol){
			.index = i,
			.text = text,
			.plain_length = suffixes.plain_length,
			.parent_length = suffixes.parent_length,
			.range = range_sized(address - module->elf_bias, entry.st_size),
			.type = GELF_ST_TYPE(entry.st_info),
			.defined = section != SHN_UNDEF,
			.exported = GELF_ST_BIND(entry.st_info) != STB_LOCAL,
			.piece = suffixes.piece,
			.clone = suffixes.clone,
		};
		symbol->is_function =
			(symbol->type == STT_FUNC || symbol->type == STT_GNU_IFUNC ||
			 (symbol->type == STT_NOTYPE && (symbol->exported || symbol->piece))) &&
			symbol->defined && section != SHN_ABS &&
			module_has_code(module, symbol->range.begin);
		return true;
	}
	return false;
}
