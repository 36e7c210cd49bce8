// Sorts and counts words for about a second. `checksum` is too large to be inlined without a profile.
package main

import (
	"slices"
	"strconv"
	"strings"
)

var sink int

func scramble(value int) int { return (value*1103515245 + 12345) & 0xffffff }

func checksum(word string) int {
	sum := 0
	for round := 0; round < 20; round++ {
		for i := 0; i < len(word); i++ {
			sum = scramble(sum) + int(word[i])
			sum ^= scramble(sum>>3) + scramble(sum>>5)
			sum += scramble(sum>>7) + scramble(sum>>9)
		}
	}
	return sum
}

func main() {
	state := 1
	for round := 0; round < 8; round++ {
		var words []string
		for i := 0; i < 60000; i++ {
			state = scramble(state)
			words = append(words, strconv.Itoa(state))
		}
		slices.Sort(words)
		counts := map[string]int{}
		for _, word := range words {
			counts[strings.ToUpper(word)]++
			sink += checksum(word)
		}
	}
}
