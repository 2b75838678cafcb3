package abi

import "bytes"

// Lifting copies what the host wrote into Go's heap, so a plugin may keep any value. Every record
// of the contract is a run of 32-bit words.

// A span is a list or a string.
type span struct{ address, count uint32 }

type rawArray struct {
	length                  uint32
	validity, offsets, data span
}

type rawTypeNode struct {
	name    span
	kind    uint8
	payload uint32
}

func liftList[Raw, T any](list span, lift func(Raw) T) []T {
	items := make([]T, list.count)
	for i, raw := range view[Raw](list.address, list.count) {
		items[i] = lift(raw)
	}
	return items
}

// liftBytes never returns nil, which stands for NULL.
func liftBytes(list span) []byte {
	if list.count == 0 {
		return []byte{}
	}
	return bytes.Clone(view[byte](list.address, list.count))
}

func liftString(text span) string {
	return string(view[byte](text.address, text.count))
}

func liftTypeNode(raw rawTypeNode) TypeNode {
	node := TypeNode{Name: liftString(raw.name), Kind: raw.kind}
	switch raw.kind {
	case kindDecimal:
		node.Precision, node.Scale = uint8(raw.payload), uint8(raw.payload>>8)
	case kindStruct:
		node.Members = raw.payload
	}
	return node
}

func liftArray(raw rawArray) Array {
	return Array{int(raw.length), liftBytes(raw.validity), liftBytes(raw.offsets), liftBytes(raw.data)}
}

func liftBatch(rows uint32, columns span) Batch {
	return Batch{int(rows), liftList(columns, func(arrays span) Column { return liftList(arrays, liftArray) })}
}

func liftSetup(options, input span) Setup {
	return Setup{
		liftList(options, func(raw [2]span) Option { return Option{liftString(raw[0]), liftString(raw[1])} }),
		liftList(input, func(raw [2]span) Field { return Field{liftString(raw[0]), liftList(raw[1], liftTypeNode)} }),
	}
}
