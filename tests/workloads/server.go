// Serves sorted orders as JSON on a free loopback port, which it prints.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"sort"
)

type order struct {
	ID       int
	Customer string
	Total    float64
}

func orders(out http.ResponseWriter, _ *http.Request) {
	all := make([]order, 200)
	for i := range all {
		all[i] = order{i, fmt.Sprint("c", i%17), float64(i) * 1.37}
	}
	sort.Slice(all, func(a, b int) bool { return all[a].Customer < all[b].Customer })
	json.NewEncoder(out).Encode(all)
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("ready http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, http.HandlerFunc(orders)))
}
