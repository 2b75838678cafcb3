package weir

import (
	"errors"

	"weir/internal/abi"
)

type registration struct {
	options optionSet
	start   func([]abi.Option, *Setup) error
}

// exports routes the host's calls to what was registered.
type exports struct {
	stages    [abi.RoleFunction]*registration
	states    [abi.RoleFunction]*State
	functions []SQLFunction

	apply  func(abi.Batch) (abi.Output, error)
	check  func(abi.Batch) ([]abi.Rejection, error)
	keys   func(abi.Batch) (abi.Array, error)
	decide func(abi.Batch, abi.Array) (abi.Verdict, error)
}

var plugin exports

func init() { abi.Plugin = &plugin }

func (e *exports) Describe() (about abi.Description) {
	for role, stage := range e.stages {
		if stage == nil {
			about.Unused = append(about.Unused, abi.Role(role))
			continue
		}
		for _, option := range stage.options {
			about.Options = append(about.Options, abi.Setting{Role: abi.Role(role), Name: option.name, Help: option.describe()})
		}
	}
	if len(e.functions) == 0 {
		about.Unused = append(about.Unused, abi.RoleFunction)
	}
	if len(about.Unused) > len(e.stages) {
		panic("weir: the plugin registers nothing. Call weir.Register from init, because main never runs")
	}
	return about
}

func (e *exports) Init(role abi.Role, given abi.Setup) (abi.Plan, error) {
	return guard(nil, func() (abi.Plan, error) {
		if e.stages[role] == nil {
			return abi.Plan{}, errors.New("the plugin registers no stage of this kind")
		}
		setup := &Setup{}
		for _, field := range given.Input {
			setup.Input = append(setup.Input, Field{field.Name, typeFromNodes(&field.Type)})
		}
		err := e.stages[role].start(given.Options, setup)
		e.states[role], setup.plan.Stateful = setup.state, setup.state != nil
		return setup.plan, err
	})
}

func (e *exports) Apply(batch abi.Batch) (abi.Output, error) {
	return guard(e.states[abi.RoleTransform], func() (abi.Output, error) { return e.apply(batch) })
}

func (e *exports) Check(batch abi.Batch) ([]abi.Rejection, error) {
	return guard(e.states[abi.RoleRule], func() ([]abi.Rejection, error) { return e.check(batch) })
}

func (e *exports) Keys(batch abi.Batch) (abi.Array, error) {
	return guard(nil, func() (abi.Array, error) { return e.keys(batch) })
}

func (e *exports) Decide(batch abi.Batch, stored abi.Array) (abi.Verdict, error) {
	return guard(nil, func() (abi.Verdict, error) { return e.decide(batch, stored) })
}

func (e *exports) Signatures() (signatures []abi.Signature) {
	for _, function := range e.functions {
		signatures = append(signatures, function.signature)
	}
	return signatures
}

func (e *exports) Call(index int, arguments abi.Batch) (abi.Column, error) {
	return guard(nil, func() (abi.Column, error) { return e.functions[index].call(arguments) })
}

// guard runs one call. It saves the state if the call succeeds, and makes an error of a panic.
func guard[T any](state *State, call func() (T, error)) (value T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = panicError(cause)
		}
	}()
	if state != nil {
		state.open()
		defer state.close()
	}
	if value, err = call(); err != nil {
		// The Error method is the plugin's code too, and may panic.
		return value, errors.New(err.Error())
	}
	if state != nil {
		state.save()
	}
	return value, nil
}
