package tests

import (
	"math"
	"strings"
	"testing"
	"time"

	"weir"
	"weir/internal/abi"
)

type label string

type place struct {
	Name  *label
	Since weir.Null[time.Time] `type:"DATE"`
}

type numbers struct {
	Small int8
	Large int
	Ratio float32
}

type everything struct {
	numbers
	Flag   *bool
	Price  *weir.Decimal `type:"DECIMAL(38,10)"`
	Blob   []byte
	At     *time.Time
	Grid   [][]weir.Null[int16]
	Home   *place
	Places map[string]place
	Pairs  []weir.Entry[[]byte, *float64]
}

func pointer[T any](value T) *T { return &value }

func decimal(text string) weir.Decimal {
	d, err := weir.ParseDecimal(text)
	if err != nil {
		panic(err)
	}
	return d
}

var samples = []everything{
	{},
	{
		numbers{math.MinInt8, math.MaxInt64, 0.1}, pointer(true),
		pointer(decimal("-9999999999999999999999999999.9999999999")), []byte{0, 255},
		pointer(time.Date(9999, 12, 31, 23, 59, 59, 999999000, time.UTC)),
		[][]weir.Null[int16]{{weir.Some[int16](-1), {}}, nil, {}},
		&place{pointer(label("é")), weir.Some(time.Time{})},
		map[string]place{"b": {}, "a": {Name: pointer(label(""))}},
		[]weir.Entry[[]byte, *float64]{{Key: []byte("z"), Value: pointer(1.5)}, {Key: []byte{}}},
	},
	{Flag: pointer(false), Blob: []byte{}, Home: &place{}, Places: map[string]place{}},
}

func TestEveryTypeSurvivesAsGoTypesAndAsAny(t *testing.T) {
	written := tableOf(t, samples...)
	equal(t, rowsOf[everything](t, written), samples)
	for _, echo := range []weir.Transform{
		weir.Map(func(row []any) ([]any, error) { return row, nil }),
		weir.MapColumns(func(_ *weir.Batch, in []weir.Column[any]) ([]weir.Column[any], error) { return in, nil }),
	} {
		echoed, err := runSetup(func(_ options, setup *weir.Setup) weir.Transform {
			for _, column := range setup.Input {
				parsed, err := weir.ParseType(column.Type.String())
				succeeds(t, err)
				setup.Read(strings.ToUpper(column.Name))
				setup.Write(column.Name, parsed)
			}
			return echo
		}, written)
		succeeds(t, err)
		equal(t, echoed.fields, written.fields)
		equal(t, rowsOf[everything](t, echoed), samples)
	}
}

func TestAValueThatDoesNotFitRejectsOnlyItsRow(t *testing.T) {
	noon := time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		sql       string
		good, bad any
		reason    string
	}{
		{"TINYINT", 127, 128, "128 does not fit TINYINT"},
		{"INT", 1, "1", "string cannot be written as INT"},
		{"REAL", 0.5, 0.1, "does not fit REAL"},
		{"DECIMAL(5,2)", decimal("-999.990"), decimal("-1000"), "-1000 does not fit DECIMAL(5,2)"},
		{"DECIMAL(5,2)", 1, decimal("1.005"), "more places"},
		{"DECIMAL(38,0)", 1, decimal("1" + strings.Repeat("0", 38)), "does not fit"},
		{"TEXT", "é", "é"[:1], "UTF-8"},
		{"DATE", time.Date(1, 1, 1, 0, 0, 0, 0, time.FixedZone("", 3600)), noon, "midnight"},
		{"TIMESTAMP", noon, noon.Add(1), "finer"},
		{"TIMESTAMPTZ", noon, noon.AddDate(8000, 0, 0), "years 1 to 9999"},
		{"TINYINT[]", []int{1}, []any{1, nil, 999}, "999"},
		{"MAP<TEXT, INT>", map[string]int{"a": 1}, []weir.Entry[any, int]{{Value: 1}}, "key of the map is NULL"},
		{"STRUCT<a INT, b INT>", map[string]any{"a": 1}, map[string]any{"a": 1, "b": true}, "bool"},
		{"STRUCT<a INT>", struct{ A int }{}, map[string]any{"c": 1}, "no member c"},
	} {
		columnType, err := weir.ParseType(c.sql)
		succeeds(t, err)
		values, next := []any{c.good, c.bad, c.good}, -1
		for _, transform := range []weir.Transform{
			weir.Map(func(struct{}) ([]any, error) { next++; return values[next : next+1], nil }),
			weir.MapColumns(func(*weir.Batch, struct{}) ([]weir.Column[any], error) {
				return []weir.Column[any]{{Values: values}}, nil
			}),
		} {
			out, err := runSetup(func(_ options, setup *weir.Setup) weir.Transform {
				setup.Write("x", columnType)
				return transform
			}, table{rows: 3})
			succeeds(t, err)
			if r := out.Rejected; len(r) != 1 || r[0].Row != 1 || !strings.HasPrefix(r[0].Reason, "column x: ") || !strings.Contains(r[0].Reason, c.reason) {
				t.Errorf("%s: %+v", c.sql, r)
			}
			rows := rowsOf[struct{ X any }](t, out)
			equal(t, rows[len(rows)-1], rows[0])
		}
	}
}

func TestNullForAPlainFieldRejectsTheRow(t *testing.T) {
	in := tableOf(t, struct{ N *int32 }{}, struct{ N *int32 }{pointer[int32](7)})
	out, err := run(weir.Map(func(row struct{ N int64 }) (struct{ N int64 }, error) { return row, nil }), in)
	succeeds(t, err)
	equal(t, out.Rejected, []abi.Rejection{{Row: 0, Reason: "column n: int64 cannot hold NULL; use a pointer or weir.Null"}})
	equal(t, rowsOf[struct{ N int64 }](t, out), []struct{ N int64 }{{7}})
}

func TestMalformedTypesAreRefused(t *testing.T) {
	for _, text := range []string{"", "LIST", "DECIMAL", "DECIMAL(39,0)", "DECIMAL(2,3)", "MAP<INT>", "STRUCT<>", "STRUCT<a>", "[]", "INT(", "("} {
		_, err := weir.ParseType(text)
		fails(t, err, "is not a type")
	}
}
