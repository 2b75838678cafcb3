package main

import (
	"slices"
	"strings"
)

const (
	shortestWithSlip   = 5 // Jon and Joan, or Ana and Anna, are different people
	shortestWithLetter = 8 // so are Johnson and Johnston
)

// isSimilar tells whether two normalized names are equal but for one slip. A name of one word has
// nothing else to go by, so it must be equal.
func isSimilar(a, b []string) bool {
	if slices.Equal(a, b) {
		return true
	}
	if len(a) != len(b) || len(a) < 2 {
		return false
	}
	onlyA, onlyB := without(a, b), without(b, a)
	return len(onlyA) == 1 && isSlip(onlyA[0], onlyB[0]) && slices.Equal(exactWords(a), exactWords(b))
}

func without(words, others []string) []string {
	words = slices.Clone(words)
	for _, other := range others {
		if i := slices.Index(words, other); i >= 0 {
			words = slices.Delete(words, i, i+1)
		}
	}
	return words
}

func exactWords(words []string) []string { return slices.DeleteFunc(slices.Clone(words), maySlip) }

// maySlip is false for short words, numbers and other scripts, in which every character counts.
func maySlip(word string) bool {
	return len(word) >= shortestWithSlip && !strings.ContainsFunc(word, func(r rune) bool { return r < 'a' || r > 'z' })
}

// outline is the part of a word that no slip changes.
func outline(word string) string {
	if !maySlip(word) {
		return word
	}
	return word[:2] + "." + word[len(word)-1:]
}

// isSlip allows two swapped letters, a doubled letter or, in a long word, a missing one. It never
// allows a replaced letter (Hansen, Hanson) or another ending (Daniel, Daniela; Michele, Michelle).
func isSlip(a, b string) bool {
	if !maySlip(a) || !maySlip(b) || outline(a) != outline(b) {
		return false
	}
	if len(a) > len(b) {
		a, b = b, a
	}
	at := 0
	for at < len(a) && a[at] == b[at] {
		at++
	}
	switch len(b) - len(a) {
	case 0:
		return at+1 < len(a) && a[at] == b[at+1] && a[at+1] == b[at] && a[at+2:] == b[at+2:]
	case 1:
		sameEnding, doubled := strings.HasSuffix(b, a[len(a)-3:]), b[at] == b[at-1]
		return a[at:] == b[at+1:] && sameEnding && (doubled || len(a) >= shortestWithLetter)
	}
	return false
}
