// Types as trees: to and from the host's lists of nodes, and to text.

#include "internal.h"

const char *const weir_kind_names[] = {
    "BOOLEAN", "TINYINT", "SMALLINT",  "INT",         "BIGINT", "REAL",   "DOUBLE", "DECIMAL", "TEXT",
    "BYTEA",   "DATE",    "TIMESTAMP", "TIMESTAMPTZ", "LIST",   "STRUCT", "MAP",    "ANY",
};

weir_type *weir_add_child(weir_type *parent) {
  size_t count = parent->count++;
  bool full = (count & (count - 1)) == 0;
  if (full) parent->children = weir_grow(parent->children, count, count ? 2 * count : 1, sizeof(weir_type));
  return &parent->children[count];
}

const weir_type *weir_find_child(const weir_type *parent, const char *name) {
  for (size_t i = 0; i < parent->count; i++) {
    if (strcmp(parent->children[i].name, name) == 0) return &parent->children[i];
  }
  for (size_t i = 0; i < parent->count; i++) {
    if (weir_same_name(parent->children[i].name, name)) return &parent->children[i];
  }
  return NULL;
}

size_t weir_type_nodes(const weir_type *type) {
  size_t nodes = 1;
  for (size_t i = 0; i < type->count; i++) nodes += weir_type_nodes(&type->children[i]);
  return nodes;
}

static const char *quoted(const char *name) {
  if (*name && !name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")]) {
    return name;
  }
  char *text = NEW(char, 2 * strlen(name) + 3), *end = text;
  for (*end++ = '"'; *name; *end++ = *name++) {
    if (*name == '"') *end++ = '"';
  }
  *end = '"';
  return text;
}

static const char *members_text(const weir_type *record, bool named) {
  const char *text = "";
  for (size_t i = 0; i < record->count; i++) {
    const weir_type *member = &record->children[i];
    const char *type = weir_type_text(member);
    text = weir_join(text, named ? weir_format("%s %s", quoted(member->name), type) : type);
  }
  return text;
}

const char *weir_type_text(const weir_type *type) {
  switch (type->kind) {
  case WEIR_LIST: return weir_format("%s[]", weir_type_text(type->children));
  case WEIR_STRUCT: return weir_format("STRUCT<%s>", members_text(type, true));
  case WEIR_MAP: return weir_format("MAP<%s>", members_text(type->children, false));
  default:
    if (type->precision) return weir_format("DECIMAL(%d,%d)", type->precision, type->scale);
    return weir_kind_names[type->kind];
  }
}

bool weir_type_accepts(const weir_type *wanted, const weir_type *actual) {
  if (wanted->kind == WEIR_ANY) return true;
  if (is_integer(wanted->kind)) return is_integer(actual->kind) && actual->kind <= wanted->kind;
  if (wanted->kind != actual->kind || wanted->count != actual->count) return false;
  if (wanted->precision) return wanted->precision == actual->precision && wanted->scale == actual->scale;
  for (size_t i = 0; i < wanted->count; i++) {
    const weir_type *a = &wanted->children[i], *b = &actual->children[i];
    if (!weir_same_name(a->name, b->name) || !weir_type_accepts(a, b)) return false;
  }
  return true;
}

bool weir_type_is_complete(const weir_type *type) {
  for (size_t i = 0; i < type->count; i++) {
    if (!weir_type_is_complete(&type->children[i])) return false;
  }
  return type->kind != WEIR_ANY && (type->kind != WEIR_DECIMAL || type->precision);
}

static weir_type lift(const abi_node **next) {
  const abi_node *node = (*next)++;
  weir_type type = {.name = weir_copy(node->name), .kind = node->kind};
  if (node->kind == WEIR_DECIMAL) {
    type.precision = node->precision;
    type.scale = node->scale;
  }
  size_t children = node->kind == WEIR_STRUCT ? node->members : is_repeated(node->kind);
  while (type.count < children) *weir_add_child(&type) = lift(next);
  return type;
}

weir_type weir_lift_field(const abi_field *field) {
  const abi_node *next = field->type.items;
  weir_type type = lift(&next);
  type.name = weir_copy(field->name);
  return type;
}

static void lower(const weir_type *type, const char *name, abi_type *nodes) {
  abi_node *node = &nodes->items[nodes->count++];
  node->name = weir_bytes_of(name);
  node->kind = type->kind;
  if (type->kind == WEIR_STRUCT) {
    node->members = type->count;
  } else {
    node->precision = type->precision;
    node->scale = type->scale;
  }
  for (size_t i = 0; i < type->count; i++) lower(&type->children[i], type->children[i].name, nodes);
}

abi_type weir_lower_type(const weir_type *type) {
  abi_type nodes = {NEW(abi_node, weir_type_nodes(type)), 0};
  lower(type, "", &nodes);
  return nodes;
}
