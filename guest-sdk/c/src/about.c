// The interface `about`.

#include "internal.h"

enum { TRANSFORM, RULE, DEDUP, FUNCTION, ROLES };

typedef struct {
  uint8_t role;
  weir_bytes name, help;
} abi_setting;

typedef struct {
  ABI_LIST(abi_setting) options;
  ABI_LIST(uint8_t) unused;
} abi_description;

static weir_bytes help_for(const weir_setting *option) {
  const char *help = option->help ? option->help : "", *gap = *help ? " " : "";
  if (option->fallback) return weir_bytes_of(weir_format("%s%s(default: %s)", help, gap, option->fallback));
  return weir_bytes_of(option->required ? weir_format("%s%s(required)", help, gap) : help);
}

static void describe(abi_description *all, uint8_t role, bool used, const weir_setting *options) {
  if (!used) all->unused.items[all->unused.count++] = role;
  for (size_t i = 0; used && options && i < WEIR_MAX_OPTIONS && options[i].name; i++) {
    all->options.items[all->options.count++] =
        (abi_setting){role, weir_bytes_of(options[i].name), help_for(&options[i])};
  }
}

ABI_ENTRY("about", "describe", weir_about_describe)
void *weir_about_describe(void) {
  static abi_description all;
  weir_begin_call(NULL, 0);
  all = (abi_description){{NEW(abi_setting, ROLES * WEIR_MAX_OPTIONS), 0}, {NEW(uint8_t, ROLES), 0}};
  const weir_transform *t = &plugin.transform;
  const weir_rule *r = &plugin.rule;
  const weir_dedup *d = &plugin.dedup;
  describe(&all, TRANSFORM, t->setup || t->row || t->expand || t->columns || t->writes, t->options);
  describe(&all, RULE, r->setup || r->row || r->columns || r->reads, r->options);
  describe(&all, DEDUP, d->setup || d->key || d->decide || d->reads, d->options);
  describe(&all, FUNCTION, plugin.functions[0].name != NULL, NULL);
  return &all;
}
