// Calls C code that keeps no frame pointer, and a Go function that is inlined.
package main

/*
static volatile long sink;
__attribute__((noipa)) static void c_leaf(void) { for (int i = 0; i < 1000000; i++) sink += i; }
__attribute__((noipa)) static void c_middle(long a) {
#ifdef __aarch64__
	__asm__ volatile("mov x28, %0; mov x29, %0" : : "r"(a) : "x28", "x29");
#else
	__asm__ volatile("mov %0, %%rbp" : : "r"(a) : "rbp");
#endif
	c_leaf();
	sink++;
}
*/
import "C"

var sink int

func scramble(value int) int { return value*value%1000003 + 1 }

//go:noinline
func inGo() {
	for i := 0; i < 300000; i++ {
		sink = scramble(sink)
	}
}

//go:noinline
func inC() { C.c_middle(1) }

func main() {
	for i := 0; i < 400; i++ {
		inGo()
		inC()
	}
}
