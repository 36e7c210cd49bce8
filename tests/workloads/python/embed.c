// Runs a script with the interpreter linked in. Usage: embed SCRIPT [ARGUMENT...]
int Py_BytesMain(int count, char **arguments);

__attribute__((noinline)) int host_runs_script(int count, char **arguments) {
    return Py_BytesMain(count, arguments) != 0;
}

int main(int count, char **arguments) {
    return 2 * host_runs_script(count, arguments);
}
