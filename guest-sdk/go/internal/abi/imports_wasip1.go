package abi

import "unsafe"

//go:wasmimport weir:plugin/state@0.1.1 get
func hostGet(keys, count uint32, values unsafe.Pointer)

//go:wasmimport weir:plugin/state@0.1.1 put
func hostPut(entries, count uint32)

//go:wasmimport weir:plugin/logging@0.1.1 log
func hostLog(level, message, size uint32)

type rawOption struct {
	some  uint8
	value span
}

// Get returns the value of each key, or nil.
func Get(keys []string) [][]byte {
	defer takeBack(len(lent))
	defer freeArena()
	var values span
	arguments := list(nil, keys, record.key)
	hostGet(arguments[0], arguments[1], unsafe.Pointer(&values))
	return liftList(values, func(raw rawOption) []byte {
		if raw.some == 0 {
			return nil
		}
		return liftBytes(raw.value)
	})
}

// Put stores or deletes entries.
func Put(entries []Entry) {
	defer takeBack(len(lent))
	arguments := list(nil, entries, func(r record, entry Entry) record {
		return r.key(entry.Key).flag(entry.Value != nil).bytes(entry.Value)
	})
	hostPut(arguments[0], arguments[1])
}

// Log writes a message.
func Log(level Level, message string) {
	defer takeBack(len(lent))
	arguments := record(nil).text(message)
	hostLog(uint32(level), arguments[0], arguments[1])
}
