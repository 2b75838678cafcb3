package abi

import "unsafe"

// The host and the WASI adapter allocate through cabi_realloc, which may call no import. Go's
// allocator and scheduler read the clock, which is one, and the adapter's first calls come from
// within system calls of a runtime that has no heap yet. So cabi_realloc stays clear of the heap
// and of stack growth: it serves pages from outside the heap, and each call copies its arguments
// out of them and frees them all. The collector is thus free to run at any other time.

type chunk struct{ start, size, used uintptr }

const (
	pageSize      = 64 << 10
	smallestChunk = 4 * pageSize
)

var arena struct {
	// Each adds at least half of the total, so these outnumber what 4 GiB can hold.
	chunks [32]chunk
	count  int
	total  uintptr
	// What is allocated before then is the adapter's stack and state, which it keeps for ever.
	started bool
}

func init() { arena.started = true }

// The runtime assumes that it alone grows the memory, so pages have to come from it.
//
//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

//go:linkname systemstack runtime.systemstack
func systemstack(func())

var request struct{ size, start uintptr }

//go:nosplit
func newPages(size uintptr) uintptr {
	request.size = size
	systemstack(func() { request.start = uintptr(sbrk(request.size)) })
	if request.start == 0 {
		panic("out of memory")
	}
	return request.start
}

//go:nosplit
func allocate(size uintptr) uintptr {
	if !arena.started {
		return newPages(size)
	}
	// Nothing in the contract is aligned more strictly.
	size = (size + 7) &^ 7
	for i := range arena.count {
		if c := &arena.chunks[i]; size <= c.size-c.used {
			c.used += size
			return c.start + c.used - size
		}
	}
	whole := (max(size, arena.total/2, smallestChunk) + pageSize - 1) &^ (pageSize - 1)
	start := newPages(whole)
	arena.chunks[arena.count] = chunk{start, whole, size}
	arena.count++
	arena.total += whole
	return start
}

//go:wasmexport cabi_realloc
//go:nosplit
func realloc(old, oldSize, _, size uint32) uint32 {
	fresh := uint32(allocate(uintptr(size)))
	if kept := min(oldSize, size); kept > 0 {
		copy(view[byte](fresh, kept), view[byte](old, kept))
	}
	return fresh
}

func freeArena() {
	for i := range arena.count {
		arena.chunks[i].used = 0
	}
}

// view is the memory at an address.
//
//go:nosplit
func view[T any](address, count uint32) []T {
	if count == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Add(nil, address)), count)
}
