package main

import (
	"fmt"
	"strings"
	"testing"

	"weir"
)

func named(name string) row { return row{Name: weir.Some(name)} }

func merges(first, second string) bool {
	o := options{Typos: true}
	firstKey, _ := o.key(named(first))
	secondKey, _ := o.key(named(second))
	kept, _ := o.decide(named(first), nil)
	verdict, _ := o.decide(named(second), kept.Store)
	return firstKey != nil && string(firstKey) == string(secondKey) && !verdict.Keep
}

func check(t *testing.T, want bool, pairs ...string) {
	for _, pair := range pairs {
		a, b, _ := strings.Cut(pair, " | ")
		if merges(a, b) != want || merges(b, a) != want {
			t.Errorf("%s: merging should be %t", pair, want)
		}
	}
}

func TestSpellingsOfOneNameMerge(t *testing.T) {
	check(t, true,
		"José García | GARCIA,  Jose\u0301", "Anne-Marie O’Neil | anne marie oneil", "Łukasz Weiß | Lukasz WEISS",
		"İpek Yıldız | ipek yildiz", "Νίκος | ΝΊΚΟΣ", "Michael Smith | Micheal Smith", "Philip Roth | Phillip Roth",
		"Katherine Li | Kathrine Li",
	)
}

func TestDifferentPeopleDoNot(t *testing.T) {
	check(t, false,
		"Maria Rossi | Mario Rossi", "Daniel Cruz | Daniela Cruz", "Michele Bruno | Michelle Bruno",
		"Christian Berg | Christina Berg", "Ole Hansen | Ole Hanson", "Amy Johnson | Amy Johnston",
		"Jon Park | Joan Park", "Wei Liang | Wei Laing", "John Smith | John Smith Jr", "J Smith | John Smith",
		"Henry Ford II | Henry Ford III", "Store 12345 | Store 12435", "Flat 1/2 | Flat 2/1", "Michael | Micheal",
		"Michael Smith | Micheal Smtih", "王伟 | 王薇", "सुमन शाह | समन शाह", "--- | ???",
	)
}

func TestTheStoredValueIsBounded(t *testing.T) {
	var stored []byte
	for i := range 1000 {
		verdict, _ := options{}.decide(named(fmt.Sprint("Customer ", i)), stored)
		if stored = verdict.Store; !verdict.Keep || len(stored) > maxStoredBytes {
			t.Fatalf("name %d: kept %t, stored %d bytes", i, verdict.Keep, len(stored))
		}
	}
}
