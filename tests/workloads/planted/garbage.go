// For 3 seconds after each line on standard input, it makes garbage beside a heap that is slow to mark.
package main

import (
	"bufio"
	"fmt"
	"os"
	"time"
)

type node struct{ next *node }

var cache *node
var page []*node

//go:noinline
func renderPage() {
	page = make([]*node, 2000)
}

func main() {
	for i := 0; i < 1000000; i++ {
		cache = &node{cache}
	}
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); fmt.Println("done") {
		for end := time.Now().Add(3 * time.Second); time.Now().Before(end); {
			renderPage()
		}
	}
}
