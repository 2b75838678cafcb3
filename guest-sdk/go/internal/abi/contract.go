// Package abi is the world described-plugin of plugin.wit: its records as Go types and, in
// WebAssembly, the canonical ABI that carries them.
package abi

// A Role is one of the four interfaces.
type Role uint8

const (
	RoleTransform Role = iota
	RoleRule
	RoleDedup
	RoleFunction
)

// A Level is the severity of a message in the log.
type Level uint32

const (
	Debug Level = iota
	Info
	Warn
	Error
)

// A TypeNode is one node of a type in pre-order.
type TypeNode struct {
	Name             string
	Kind             uint8
	Precision, Scale uint8
	Members          uint32
}

const (
	kindDecimal = 7
	kindStruct  = 14
)

type Field struct {
	Name string
	Type []TypeNode
}

type Array struct {
	Length                  int
	Validity, Offsets, Data []byte
}

// A Column has an array for each node of its type.
type Column []Array

type Batch struct {
	Rows    int
	Columns []Column
}

type Option struct{ Name, Value string }

type Setup struct {
	Options []Option
	Input   []Field
}

// A Plan serves all three interfaces that have one.
type Plan struct {
	Reads    []string
	Writes   []Field
	Stateful bool
}

type Rejection struct {
	Row    int
	Reason string
}

type Output struct {
	Rows     []uint32 // nil: the same rows as the input
	Columns  []Column
	Rejected []Rejection
}

type Verdict struct {
	Keep  []byte
	Store Array
}

type Signature struct {
	Name      string
	Arguments [][]TypeNode
	Returns   []TypeNode
}

type Setting struct {
	Role       Role
	Name, Help string
}

type Description struct {
	Options []Setting
	Unused  []Role
}

// An Entry of the state. A nil Value deletes the key.
type Entry struct {
	Key   string
	Value []byte
}

// Exports answers the host's calls. It owns its arguments, and leaves its results unchanged until
// the next call.
type Exports interface {
	Describe() Description
	Init(Role, Setup) (Plan, error)
	Apply(Batch) (Output, error)
	Check(Batch) ([]Rejection, error)
	Keys(Batch) (Array, error)
	Decide(Batch, Array) (Verdict, error)
	Signatures() []Signature
	Call(int, Batch) (Column, error)
}

// Plugin is set by the SDK as it starts.
var Plugin Exports
