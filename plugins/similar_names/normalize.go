package main

import (
	"slices"
	"strings"
	"unicode"
)

// normalize returns a name's words in lower case and without accents. They are sorted, except that
// those with digits come last and keep their order: flat 1/2 is not flat 2/1.
func normalize(name string) []string {
	var plain strings.Builder
	afterLatin := false
	for _, r := range name {
		r = unicode.ToLower(unicode.ToUpper(r))
		switch {
		case 'a' <= r && r <= 'z':
			plain.WriteRune(r)
			afterLatin = true
		case unaccented[r] != "":
			plain.WriteString(unaccented[r])
			afterLatin = true
		case strings.ContainsRune("'’ʼ`´", r): // O'Brien is OBrien
		case afterLatin && unicode.Is(unicode.Mn, r): // in other scripts a mark may be a vowel
		case unicode.IsPunct(r) || unicode.IsSpace(r):
			plain.WriteByte(' ')
			afterLatin = false
		default:
			plain.WriteRune(r)
			afterLatin = false
		}
	}
	var words, numbers []string
	for _, word := range strings.Fields(plain.String()) {
		if strings.ContainsFunc(word, unicode.IsDigit) {
			numbers = append(numbers, word)
		} else {
			words = append(words, word)
		}
	}
	slices.Sort(words)
	return append(words, numbers...)
}

var unaccented = map[rune]string{}

func init() {
	for plain, letters := range accented {
		for _, letter := range letters {
			unaccented[letter] = plain
		}
	}
}

var accented = map[string]string{
	"a":  "àáâãäåāăąǎǟǡǻȁȃȧḁạảấầẩẫậắằẳẵặ",
	"ae": "æǣǽ",
	"b":  "ḃḅḇ",
	"c":  "çćĉċčḉ",
	"d":  "ďḋḍḏḑḓđð",
	"e":  "èéêëēĕėęěȅȇȩḕḗḙḛḝẹẻẽếềểễệ",
	"f":  "ḟ",
	"g":  "ĝğġģǧǵḡ",
	"h":  "ĥȟḣḥḧḩḫẖħ",
	"i":  "ìíîïĩīĭįǐȉȋḭḯỉịı",
	"ij": "ĳ",
	"j":  "ĵǰ",
	"k":  "ķǩḱḳḵ",
	"l":  "ĺļľḷḹḻḽłŀ",
	"m":  "ḿṁṃ",
	"n":  "ñńņňǹṅṇṉṋ",
	"o":  "òóôõöōŏőơǒǫǭȍȏȫȭȯȱṍṏṑṓọỏốồổỗộớờởỡợøǿ",
	"oe": "œ",
	"p":  "ṕṗ",
	"r":  "ŕŗřȑȓṙṛṝṟ",
	"s":  "śŝşšșṡṣṥṧṩ",
	"ss": "ß",
	"t":  "ţťțṫṭṯṱẗŧ",
	"th": "þ",
	"u":  "ùúûüũūŭůűųưǔǖǘǚǜȕȗṳṵṷṹṻụủứừửữự",
	"v":  "ṽṿ",
	"w":  "ŵẁẃẅẇẉẘ",
	"x":  "ẋẍ",
	"y":  "ýÿŷȳẏẙỳỵỷỹ",
	"z":  "źżžẑẓẕ",
}
