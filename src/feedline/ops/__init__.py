"""The processor's kernel for each operation of a plan. Every backend can call them."""
