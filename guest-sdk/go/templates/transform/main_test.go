package main

import "testing"

func TestTheDomainIsInLowerCase(t *testing.T) {
	email := "ada@Example.com"
	out, err := addDomain(input{Email: &email})
	if err != nil {
		t.Fatal(err)
	}
	if *out.Domain != "example.com" {
		t.Errorf("got %q", *out.Domain)
	}
}
