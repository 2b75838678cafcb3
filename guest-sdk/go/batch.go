package weir

import (
	"fmt"
	"slices"

	"weir/internal/abi"
)

// A Batch is the rows that a function over columns is called with.
type Batch struct {
	// Len is the number of rows, which may be zero.
	Len int

	rejected []abi.Rejection
	origins  []uint32
}

// Reject sends an input row to the quarantine. The output still needs a value for it, which is ignored.
func (b *Batch) Reject(row int, format string, arguments ...any) {
	b.checkRow(row)
	b.rejected = append(b.rejected, abi.Rejection{Row: row, Reason: fmt.Sprintf(format, arguments...)})
}

// Rejected returns the first reason of each rejected row, for tests.
func (b *Batch) Rejected() map[int]string {
	reasons := map[int]string{}
	for _, rejection := range b.rejections() {
		reasons[rejection.Row] = rejection.Reason
	}
	return reasons
}

// SetRows drops or repeats rows. It gives, for each output row, the input row that it comes from,
// never descending.
func (b *Batch) SetRows(rows []int) {
	if !slices.IsSorted(rows) {
		panic("weir: the rows given to SetRows must never descend")
	}
	b.origins = make([]uint32, len(rows))
	for i, row := range rows {
		b.checkRow(row)
		b.origins[i] = uint32(row)
	}
}

func (b *Batch) checkRow(row int) {
	if row < 0 || row >= b.Len {
		panic(fmt.Sprintf("weir: a batch of %d rows has no row %d", b.Len, row))
	}
}

func (b *Batch) outputRows() int {
	if b.origins == nil {
		return b.Len
	}
	return len(b.origins)
}

func (b *Batch) origin(row int) int {
	if b.origins == nil {
		return row
	}
	return int(b.origins[row])
}

// rejections has each row once, in order.
func (b *Batch) rejections() []abi.Rejection {
	slices.SortStableFunc(b.rejected, func(x, y abi.Rejection) int { return x.Row - y.Row })
	b.rejected = slices.CompactFunc(b.rejected, func(x, y abi.Rejection) bool { return x.Row == y.Row })
	return b.rejected
}
