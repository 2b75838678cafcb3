package weir

import (
	"errors"

	"weir/internal/abi"
)

// A Dedup is a deduplication policy. [Deduplicate] makes one.
type Dedup struct {
	bind func(*Setup) error
}

func (d Dedup) register()                { registerStage(d) }
func (d Dedup) role() abi.Role           { return abi.RoleDedup }
func (d Dedup) start(setup *Setup) error { return d.bind(setup) }

// A Verdict is what a policy decides for a row. The zero Verdict drops it.
type Verdict struct {
	Keep bool
	// Store replaces what is stored for the row's key, unless it is nil.
	Store []byte
}

// Deduplicate makes a policy. A row whose key is nil is kept. For the others, in source order,
// decide gets what is stored for the key, or nil. Weir forgets that after the flow's window.
func Deduplicate[In any](key func(In) ([]byte, error), decide func(row In, stored []byte) (Verdict, error)) Dedup {
	return Dedup{func(setup *Setup) error {
		if setup.state != nil {
			return errors.New("a deduplication policy has no state but what its verdicts store")
		}
		in, err := newInput[In](setup, byRow)
		binary := Type{Kind: KindBinary}
		p := &policy[In]{in, key, decide, newSource(binary), newBuilder(binary)}
		plugin.keys, plugin.decide = p.keys, p.verdicts
		return err
	}}
}

type policy[In any] struct {
	in     *input[In]
	key    func(In) ([]byte, error)
	decide func(In, []byte) (Verdict, error)
	stored *source
	out    *builder
}

func (p *policy[In]) keys(batch abi.Batch) (abi.Array, error) {
	p.in.load(batch)
	p.out.truncate(0)
	for row := range batch.Rows {
		if err := p.in.readRow(row); err != nil {
			return abi.Array{}, err
		}
		key, err := p.key(p.in.value)
		if err != nil {
			return abi.Array{}, err
		}
		p.out.pushBytes(key)
	}
	return p.out.finish(nil)[0], nil
}

func (p *policy[In]) verdicts(batch abi.Batch, stored abi.Array) (abi.Verdict, error) {
	p.in.load(batch)
	p.stored.Array = stored
	p.out.truncate(0)
	keep := make([]byte, (batch.Rows+7)/8)
	for row := range batch.Rows {
		if err := p.in.readRow(row); err != nil {
			return abi.Verdict{}, err
		}
		var previous []byte
		if !p.stored.isNull(row) {
			previous = p.stored.bytes(row)
		}
		verdict, err := p.decide(p.in.value, previous)
		if err != nil {
			return abi.Verdict{}, err
		}
		if verdict.Keep {
			keep[row>>3] |= 1 << (row & 7)
		}
		p.out.pushBytes(verdict.Store)
	}
	return abi.Verdict{Keep: keep, Store: p.out.finish(nil)[0]}, nil
}
