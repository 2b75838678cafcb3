package abi

// begin frees the last call's result and this call's arguments, which must have been lifted.
func begin() {
	takeBack(0)
	freeArena()
}

func beginBatch(rows, columns, columnCount uint32) Batch {
	batch := liftBatch(rows, span{columns, columnCount})
	begin()
	return batch
}

func initRole(role Role, options, input span) uint32 {
	setup := liftSetup(options, input)
	begin()
	plan, err := Plugin.Init(role, setup)
	return result(plan, err, func(r record, plan Plan) record {
		r = list(r, plan.Reads, record.text)
		switch role {
		case RoleTransform:
			return list(r, plan.Writes, record.field).flag(plan.Stateful)
		case RoleRule:
			return r.flag(plan.Stateful)
		}
		return r
	})
}

//go:wasmexport weir:plugin/about@0.1.1#describe
func describe() uint32 {
	begin()
	about := Plugin.Describe()
	return lend(append(list(nil, about.Options, record.setting), lend(about.Unused), uint32(len(about.Unused))))
}

//go:wasmexport weir:plugin/transform@0.1.1#init
func initTransform(options, optionCount, input, inputCount uint32) uint32 {
	return initRole(RoleTransform, span{options, optionCount}, span{input, inputCount})
}

//go:wasmexport weir:plugin/transform@0.1.1#apply
func apply(rows, columns, columnCount uint32) uint32 {
	output, err := Plugin.Apply(beginBatch(rows, columns, columnCount))
	return result(output, err, record.output)
}

//go:wasmexport weir:plugin/rule@0.1.1#init
func initRule(options, optionCount, input, inputCount uint32) uint32 {
	return initRole(RoleRule, span{options, optionCount}, span{input, inputCount})
}

//go:wasmexport weir:plugin/rule@0.1.1#check
func check(rows, columns, columnCount uint32) uint32 {
	rejected, err := Plugin.Check(beginBatch(rows, columns, columnCount))
	return result(rejected, err, record.rejections)
}

//go:wasmexport weir:plugin/dedup@0.1.1#init
func initDedup(options, optionCount, input, inputCount uint32) uint32 {
	return initRole(RoleDedup, span{options, optionCount}, span{input, inputCount})
}

//go:wasmexport weir:plugin/dedup@0.1.1#keys
func keys(rows, columns, columnCount uint32) uint32 {
	keys, err := Plugin.Keys(beginBatch(rows, columns, columnCount))
	return result(keys, err, record.array)
}

//go:wasmexport weir:plugin/dedup@0.1.1#decide
func decide(rows, columns, columnCount, length, validity, validitySize, offsets, offsetsSize, data, dataSize uint32) uint32 {
	stored := liftArray(rawArray{length, span{validity, validitySize}, span{offsets, offsetsSize}, span{data, dataSize}})
	verdict, err := Plugin.Decide(beginBatch(rows, columns, columnCount), stored)
	return result(verdict, err, record.verdict)
}

//go:wasmexport weir:plugin/function@0.1.1#signatures
func signatures() uint32 {
	begin()
	return lend(list(nil, Plugin.Signatures(), record.signature))
}

//go:wasmexport weir:plugin/function@0.1.1#call
func call(index, rows, columns, columnCount uint32) uint32 {
	column, err := Plugin.Call(int(index), beginBatch(rows, columns, columnCount))
	return result(column, err, record.column)
}
