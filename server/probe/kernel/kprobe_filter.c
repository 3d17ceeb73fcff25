/* Hands a kernel probe's condition to the kernel, so that hits that fail it do not fill the rings.
 * trstub still tests the whole condition on what is left. */
#include <inttypes.h>

#include "server/probe/kernel/kprobe_plan.h"

/* The kernel takes at most 256 bytes for a string in a filter, and a page for all of it. */
#define MAX_PATTERN_BYTES 128
#define MAX_FILTER_BYTES 2048

/* Returns the leaf that a node is, if the kernel sees the same value in its field. */
static const struct kprobe_leaf *plain_leaf(const struct kprobe_plan *plan,
					    const struct syntax_node *node)
{
	const struct syntax_node *format = node->kind == NODE_FORMAT ? node : NULL;
	node = format ? format->left : node;
	const struct kprobe_leaf *leaf =
		node->kind == NODE_SPECIAL ? &plan->leaves.items[node->number] : NULL;
	if (!leaf || leaf->addend || leaf->value.bit_size || leaf->value.bit_offset ||
	    plan->fetches.items[leaf->fetch].at_entry)
		return NULL;
	const struct type *type = &leaf->value.type;
	/* A hexadecimal field is unsigned for the kernel. */
	bool agrees = !type->is_signed || type->format != FORMAT_HEX;
	if (format)
		agrees &= format->number == type->size && format->format != FORMAT_FLOAT &&
			  (format->format == FORMAT_SIGNED) == type->is_signed;
	return agrees ? leaf : NULL;
}

static bool fits(const struct type *type, int64_t number)
{
	unsigned bits = 8 * type->size - type->is_signed;
	if (number < 0 && !type->is_signed)
		return false;
	return bits >= 63 || !((number < 0 ? ~number : number) >> bits);
}

static char *filter_comparison(const struct kprobe_plan *plan, const struct syntax_node *node)
{
	const struct kprobe_leaf *leaf = plain_leaf(plan, node->left);
	const struct syntax_node *right = node->right;
	const char *sign = node->text;
	if (!leaf)
		return NULL;
	const char *field = plan->fetches.items[leaf->fetch].name;
	if (leaf->is_string) {
		/* The kernel's globs differ from ours in their brackets and escapes, and it takes
		 * one that starts with a digit for a plain string. */
		bool is_glob = !strcmp(sign, "~");
		bool usable = right->kind == NODE_STRING && *right->text &&
			      !strpbrk(right->text, "\"\\[!\n\t") &&
			      strlen(right->text) < MAX_PATTERN_BYTES &&
			      (is_glob ? !strchr("0123456789", *right->text)
				       : !strcmp(sign, "==") || !strcmp(sign, "!="));
		return usable ? xasprintf("%s %s \"%s\"", field, sign, right->text) : NULL;
	}
	bool negative = right->kind == NODE_UNARY && *right->text == '-';
	right = negative ? right->left : right;
	bool compares = strchr("<>=!", *sign) && (!sign[1] || sign[1] == '=');
	if (!compares || right->kind != NODE_NUMBER || right->number > INT64_MAX ||
	    leaf->value.type.kind == TYPE_ARRAY)
		return NULL;
	int64_t number = negative ? -(int64_t)right->number : (int64_t)right->number;
	return fits(&leaf->value.type, number) ? xasprintf("%s %s %" PRId64, field, sign, number)
					       : NULL;
}

static char *filter_for(const struct kprobe_plan *plan, const struct syntax_node *node)
{
	if (node->kind != NODE_BINARY)
		return NULL;
	bool both = !strcmp(node->text, "&&");
	if (!both && strcmp(node->text, "||") != 0)
		return filter_comparison(plan, node);
	AUTO_FREE char *left = filter_for(plan, node->left);
	AUTO_FREE char *right = filter_for(plan, node->right);
	if (left && right)
		return xasprintf("(%s) %s (%s)", left, node->text, right);
	return both && (left || right) ? xstrdup(left ?: right) : NULL;
}

char *kprobe_plan_filter(const struct kprobe_plan *plan)
{
	AUTO_FREE char *filter =
		plan->text.condition ? filter_for(plan, plan->text.condition) : NULL;
	return filter && strlen(filter) < MAX_FILTER_BYTES ? xstrdup(filter) : NULL;
}
