/* Writes a flame graph as one SVG file. The graph is drawn in full without its script, which adds
 * zoom and search. Names appear only as escaped text, never inside the script. */
#include <inttypes.h>

#include "decoder/export/formats.h"
#include "decoder/views/common/gather.h"

#define WIDTH 1200
#define MARGIN 10
#define INNER (WIDTH - 2 * MARGIN)
#define TOP 50
#define ROW 17
#define CHARACTER 7.3
/* Frames narrower than this share of the whole are left out: even zoomed, few would be seen. */
#define LEAST_SHARE 0.00002

/* The script follows a line that defines margin, inner and letter. */
static const char script[] =
	"const get = id => document.getElementById(id);\n"
	"const frames = [...document.querySelectorAll('g.frame')].map(g => ({\n"
	"  g, box: g.children[1], label: g.children[2], name: g.dataset.name,\n"
	"  x: +g.dataset.x, w: +g.dataset.w, depth: +g.dataset.depth}));\n"
	"function zoom(to) {\n"
	"  for (const f of frames) {\n"
	"    const left = Math.max(f.x, to.x), right = Math.min(f.x + f.w, to.x + to.w);\n"
	"    const width = (right - left) / to.w * inner;\n"
	"    const x = margin + (left - to.x) / to.w * inner;\n"
	"    f.g.style.display = width > 0.01 ? '' : 'none';\n"
	"    if (!(width > 0.01)) continue;\n"
	"    f.g.classList.toggle('outer', f.depth < to.depth);\n"
	"    f.box.setAttribute('x', x);\n"
	"    f.box.setAttribute('width', width);\n"
	"    f.label.setAttribute('x', x + 3);\n"
	"    const room = Math.floor((width - 4) / letter);\n"
	"    f.label.textContent = f.name.length <= room ? f.name :\n"
	"      room < 3 ? '' : f.name.slice(0, room - 2) + '..';\n"
	"  }\n"
	"  get('reset').style.display = to.depth ? 'inline' : 'none';\n"
	"}\n"
	"function search(text) {\n"
	"  let test = name => name.includes(text), end = 0, sum = 0;\n"
	"  try {\n"
	"    const pattern = new RegExp(text);\n"
	"    test = name => name.includes(text) || pattern.test(name);\n"
	"  } catch (invalid) {}\n"
	"  for (const f of frames) {\n"
	"    const found = Boolean(text) && test(f.name);\n"
	"    f.g.classList.toggle('found', found);\n"
	"    if (found && f.x + f.w > end) {\n"
	"      sum += f.x + f.w - Math.max(f.x, end);\n"
	"      end = f.x + f.w;\n"
	"    }\n"
	"  }\n"
	"  get('matched').textContent = text ? `matched ${(100 * sum).toFixed(1)}%` : '';\n"
	"}\n"
	"const ask = () =>\n"
	"  search(prompt('Find functions, by text or regular expression:') || '');\n"
	"for (const f of frames) {\n"
	"  f.g.onclick = () => zoom(f);\n"
	"  f.g.onmouseover = () => {\n"
	"    get('details').textContent = f.g.children[0].textContent;\n"
	"  };\n"
	"}\n"
	"get('reset').onclick = () => zoom(frames[0]);\n"
	"get('search').onclick = ask;\n"
	"addEventListener('keydown', event => {\n"
	"  if (event.key == 'Escape') { zoom(frames[0]); search(''); }\n"
	"  if (event.key == '/' || (event.ctrlKey && event.key == 'f')) {\n"
	"    event.preventDefault();\n"
	"    ask();\n"
	"  }\n"
	"});\n";

static const char style[] = "text { font: 12px monospace; }\n"
			    ".frame, .button { cursor: pointer; }\n"
			    ".frame:hover rect { stroke: black; stroke-width: 0.5; }\n"
			    ".outer { opacity: 0.5; }\n"
			    ".found rect { fill: #d070f0; }\n"
			    ".button { fill: #1050a0; }\n"
			    "#reset { display: none; }\n"
			    "#title { font-size: 16px; }\n";

struct flame_graph {
	const struct view *view;
	const struct call_tree *tree;
	double whole;
	unsigned height;
	struct buffer text;
};

/* Appends at most `limit` characters. */
static void append_escaped(struct buffer *text, const char *words, size_t limit)
{
	for (; *words && ((*words & 0xc0) == 0x80 || limit-- > 0); words++) {
		if (strchr("<>&\"'", *words))
			buffer_printf(text, "&#%d;", *words);
		else
			buffer_append_byte(text, *words);
	}
}

static double share_of(const struct flame_graph *self, uint32_t node)
{
	return node ? (double)view_measure(self->view, self->tree->nodes.items[node].total) /
			       self->whole
		    : 1;
}

static unsigned depth_below(const struct flame_graph *self, uint32_t parent)
{
	const struct call_node *nodes = self->tree->nodes.items;
	unsigned deepest = 0;
	for (uint32_t node = nodes[parent].first_child; node; node = nodes[node].next_sibling) {
		unsigned depth =
			share_of(self, node) < LEAST_SHARE ? 0 : 1 + depth_below(self, node);
		deepest = MAX(deepest, depth);
	}
	return deepest;
}

/* The program is in warm colours, and the system's libraries in cool ones. */
static void append_color(struct buffer *text, const struct call *call, const char *name)
{
	uint64_t hash = map_hash_bytes(name, strlen(name));
	unsigned hue = (call->function && call->function->module->system ? 180 : 10) + hash % 40;
	buffer_printf(text, "hsl(%u,80%%,%u%%)", hue, 64 + (unsigned)(hash >> 8) % 12);
}

static void draw_frame(struct flame_graph *self, uint32_t index, double x, unsigned depth)
{
	const struct call_node *node = &self->tree->nodes.items[index];
	const char *name = index ? node->call.label->text : "all";
	struct buffer *text = &self->text;
	double share = share_of(self, index);
	unsigned y = self->height - 30 - (depth + 1) * ROW;
	buffer_printf(
		text,
		"<g class=\"frame\" data-x=\"%.9f\" data-w=\"%.9f\" data-depth=\"%u\" data-name=\"",
		x, share, depth);
	append_escaped(text, name, SIZE_MAX);
	buffer_append_text(text, "\"><title>");
	append_escaped(text, name, SIZE_MAX);
	buffer_append_text(text, ": ");
	view_append_cost(self->view, text, node->total);
	buffer_printf(text, "%s, %.2f%%, calls: %" PRIu64 "</title>",
		      self->view->timed ? "" : " instructions", 100 * share, node->calls);
	buffer_printf(text,
		      "<rect x=\"%.2f\" y=\"%u\" width=\"%.2f\" height=\"%d\" rx=\"2\" fill=\"",
		      MARGIN + x * INNER, y, share * INNER, ROW - 1);
	append_color(text, &node->call, name);
	buffer_printf(text, "\"/><text x=\"%.2f\" y=\"%u\">", MARGIN + x * INNER + 3, y + 12);
	size_t room = (size_t)(MAX(share * INNER - 4, 0) / CHARACTER);
	if (strlen(name) <= room) {
		append_escaped(text, name, room);
	} else if (room >= 3) {
		append_escaped(text, name, room - 2);
		buffer_append_text(text, "..");
	}
	buffer_append_text(text, "</text></g>\n");
	view_flush(self->view, text);
	for (uint32_t child = node->first_child; child;
	     child = self->tree->nodes.items[child].next_sibling) {
		if (share_of(self, child) >= LEAST_SHARE)
			draw_frame(self, child, x, depth + 1);
		x += share_of(self, child);
	}
}

static void draw_page(struct flame_graph *self)
{
	struct buffer *text = &self->text;
	AUTO_FREE char *program = view_program_name(self->view);
	buffer_printf(
		text,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\" viewBox=\"0 "
		"0 %d %u\">\n"
		"<style>\n%s</style>\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fbfaf6\"/>\n"
		"<text id=\"title\" x=\"%d\" y=\"24\" text-anchor=\"middle\">",
		WIDTH, self->height, WIDTH, self->height, style, WIDTH / 2);
	append_escaped(text, program, SIZE_MAX);
	buffer_printf(text,
		      ", by %s</text>\n"
		      "<text id=\"reset\" class=\"button\" x=\"%d\" y=\"24\">Reset zoom</text>\n"
		      "<text id=\"search\" class=\"button\" x=\"%d\" y=\"24\" "
		      "text-anchor=\"end\">Search</text>\n"
		      "<text id=\"details\" x=\"%d\" y=\"%u\"></text>\n"
		      "<text id=\"matched\" x=\"%d\" y=\"%u\" text-anchor=\"end\"></text>\n",
		      !self->view->timed         ? "instructions"
		      : self->view->rules.on_cpu ? "time on the CPU"
						 : "time",
		      MARGIN, WIDTH - MARGIN, MARGIN, self->height - 10, WIDTH - MARGIN,
		      self->height - 10);
	draw_frame(self, 0, 0, 0);
	buffer_printf(text, "<script><![CDATA[\nconst margin = %d, inner = %d, letter = %g;\n",
		      MARGIN, INNER, CHARACTER);
	buffer_printf(text, "%s]]></script>\n</svg>\n", script);
	view_flush(self->view, text);
}

struct error *export_flamegraph(struct view *view)
{
	CLEANUP(call_tree_deinit) struct call_tree tree;
	gather_tree(view, &tree);
	struct flame_graph self = {view, &tree,
				   (double)MAX(view_measure(view, tree.nodes.items[0].total), 1)};
	self.height = TOP + (depth_below(&self, 0) + 1) * ROW + 30;
	if (view_goes_on(view))
		draw_page(&self);
	buffer_deinit(&self.text);
	return NULL;
}
