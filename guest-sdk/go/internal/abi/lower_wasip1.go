package abi

import (
	"strings"
	"unsafe"
)

// A record is a value in the canonical layout. It points at Go's own memory, without a copy.
type record []uint32

// lent keeps from the collector what the host has yet to read. It is emptied as the next call
// begins, so no export needs a post-return function, in which the runtime could not run.
var lent []unsafe.Pointer

func lend[T any](items []T) uint32 {
	if len(items) == 0 {
		return 0
	}
	start := unsafe.Pointer(&items[0])
	lent = append(lent, start)
	return uint32(uintptr(start))
}

func takeBack(keep int) {
	clear(lent[keep:])
	lent = lent[:keep]
}

func (r record) flag(set bool) record {
	if set {
		return append(r, 1)
	}
	return append(r, 0)
}

func (r record) bytes(data []byte) record {
	return append(r, lend(data), uint32(len(data)))
}

func (r record) key(key string) record {
	return r.bytes(unsafe.Slice(unsafe.StringData(key), len(key)))
}

// text mends invalid UTF-8, on which the host would trap.
func (r record) text(text string) record {
	return r.key(strings.ToValidUTF8(text, "\uFFFD"))
}

func list[T any](r record, items []T, lower func(record, T) record) record {
	var body record
	for _, item := range items {
		body = lower(body, item)
	}
	return append(r, lend(body), uint32(len(items)))
}

func (r record) dataType(nodes []TypeNode) record {
	return list(r, nodes, func(r record, node TypeNode) record {
		payload := node.Members | uint32(node.Precision) | uint32(node.Scale)<<8
		return append(r.text(node.Name), uint32(node.Kind), payload)
	})
}

func (r record) field(field Field) record {
	return r.text(field.Name).dataType(field.Type)
}

func (r record) array(array Array) record {
	return append(r, uint32(array.Length)).bytes(array.Validity).bytes(array.Offsets).bytes(array.Data)
}

func (r record) column(column Column) record {
	return list(r, column, record.array)
}

func (r record) rejections(rejected []Rejection) record {
	return list(r, rejected, func(r record, rejection Rejection) record {
		return append(r, uint32(rejection.Row)).text(rejection.Reason)
	})
}

func (r record) output(output Output) record {
	r = append(r.flag(output.Rows != nil), lend(output.Rows), uint32(len(output.Rows)))
	return list(r, output.Columns, record.column).rejections(output.Rejected)
}

func (r record) verdict(verdict Verdict) record {
	return r.bytes(verdict.Keep).array(verdict.Store)
}

func (r record) signature(signature Signature) record {
	return list(r.text(signature.Name), signature.Arguments, record.dataType).dataType(signature.Returns)
}

func (r record) setting(setting Setting) record {
	return append(r, uint32(setting.Role)).text(setting.Name).text(setting.Help)
}

// result lowers a result<T, string>, and returns its address.
func result[T any](value T, err error, lower func(record, T) record) uint32 {
	// The host checks that the larger of the two cases lies in memory; a verdict is the largest.
	r := make(record, 0, 10).flag(err != nil)
	if err != nil {
		return lend(r.text(err.Error()))
	}
	return lend(lower(r, value))
}
