// Spends two seconds 600 frames deep in one goroutine, and in the clock and the allocator in another.
package main

import "time"

var sink uint64
var kept [][]byte

//go:noinline
func leaf(value uint64) uint64 { return value*6364136223846793005 + 1 }

//go:noinline
func descend(depth int) {
	if depth > 1 {
		descend(depth - 1)
		return
	}
	for i := 0; i < 1000000; i++ {
		sink = leaf(sink)
	}
}

//go:noinline
func churn(end time.Time) {
	for time.Now().Before(end) {
		kept = append(kept[:len(kept)%10000], make([]byte, 64))
	}
}

func main() {
	end := time.Now().Add(2 * time.Second)
	go churn(end)
	for time.Now().Before(end) {
		descend(600)
	}
}
