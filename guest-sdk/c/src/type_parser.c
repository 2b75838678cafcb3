// Reads types and lists of columns as SQL spells them.

#include "internal.h"

#include <ctype.h>
#include <stdlib.h>

typedef struct {
  const char *text, *next;
  bool failed;
} parser;

static const struct {
  const char *name;
  weir_kind kind;
} synonyms[] = {
    {"BOOL", WEIR_BOOLEAN}, {"INTEGER", WEIR_INT},  {"NUMERIC", WEIR_DECIMAL},
    {"VARCHAR", WEIR_TEXT}, {"BINARY", WEIR_BYTEA},
};

static void expected(parser *p, const char *what) {
  const char *place = *p->next ? weir_format("at \"%s\"", p->next) : "at the end";
  weir_fail("cannot understand \"%s\": expected %s %s", p->text, what, place);
  p->failed = true;
}

static char peek(parser *p) {
  while (isspace((unsigned char)*p->next)) p->next++;
  return *p->next;
}

static bool take(parser *p, char symbol) {
  if (p->failed || peek(p) != symbol) return false;
  p->next++;
  return true;
}

static void expect(parser *p, char symbol) {
  if (!take(p, symbol)) expected(p, weir_format("'%c'", symbol));
}

static const char *word(parser *p) {
  peek(p);
  const char *start = p->next;
  while (isalnum((unsigned char)*p->next) || *p->next == '_' || *p->next & 0x80) p->next++;
  return weir_copy((weir_bytes){start, p->next - start});
}

static const char *name(parser *p) {
  if (!take(p, '"')) {
    const char *bare = word(p);
    if (!*bare) expected(p, "a name");
    return bare;
  }
  char *text = NEW(char, strlen(p->next) + 1), *end = text;
  while (*p->next && (p->next[0] != '"' || p->next[1] == '"')) {
    *end++ = *p->next;
    p->next += *p->next == '"' ? 2 : 1;
  }
  expect(p, '"');
  return text;
}

static uint8_t number(parser *p, long least, long most) {
  char *end;
  long value = strtol(p->next, &end, 10);
  if (end == p->next || value < least || value > most) expected(p, weir_format("%ld to %ld", least, most));
  p->next = end;
  return value;
}

static uint8_t kind(parser *p) {
  peek(p);
  const char *start = p->next, *text = word(p);
  for (int known = 0; known <= WEIR_ANY; known++) {
    if (known != WEIR_LIST && weir_same_name(text, weir_kind_names[known])) return known;
  }
  for (size_t i = 0; i < sizeof synonyms / sizeof *synonyms; i++) {
    if (weir_same_name(text, synonyms[i].name)) return synonyms[i].kind;
  }
  p->next = start;
  expected(p, "a type such as TEXT, BIGINT, DOUBLE, DECIMAL(12,2) or TIMESTAMPTZ");
  return WEIR_ANY;
}

static weir_type type(parser *p);

static void add(parser *p, weir_type *parent, const char *child_name) {
  weir_type child = type(p);
  child.name = child_name;
  *weir_add_child(parent) = child;
}

static void members(parser *p, weir_type *parent, bool named) {
  do add(p, parent, named ? name(p) : "");
  while (take(p, ','));
}

static weir_type type(parser *p) {
  weir_type parsed = {.name = "", .kind = kind(p)};
  if (parsed.kind == WEIR_DECIMAL && take(p, '(')) {
    parsed.precision = number(p, 1, 38);
    if (take(p, ',')) parsed.scale = number(p, 0, parsed.precision);
    expect(p, ')');
  } else if (parsed.kind == WEIR_STRUCT) {
    expect(p, '<');
    members(p, &parsed, true);
    expect(p, '>');
  } else if (parsed.kind == WEIR_MAP) {
    weir_type *entry = weir_add_child(&parsed);
    *entry = (weir_type){.name = "", .kind = WEIR_STRUCT};
    expect(p, '<');
    add(p, entry, "key");
    expect(p, ',');
    add(p, entry, "value");
    expect(p, '>');
  }
  while (take(p, '[')) {
    expect(p, ']');
    weir_type list = {.name = "", .kind = WEIR_LIST};
    *weir_add_child(&list) = parsed;
    parsed = list;
  }
  return parsed;
}

weir_type weir_parse_type(const char *text) {
  parser p = {.text = text ? text : "", .next = text ? text : ""};
  weir_type parsed = type(&p);
  if (peek(&p)) expected(&p, "nothing more");
  return parsed;
}

weir_type weir_parse_list(const char *text, bool named) {
  parser p = {.text = text, .next = text ? text : ""};
  weir_type list = {.name = "", .kind = WEIR_STRUCT};
  if (peek(&p)) members(&p, &list, named);
  if (peek(&p)) expected(&p, "','");
  return list;
}
