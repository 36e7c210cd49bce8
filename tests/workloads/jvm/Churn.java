// Loads a class, runs it and unloads it, over and over. Usage: Churn SECONDS
// even() calls only classes named Ev0001 and so on, and odd() only Od0001. All have the same size.
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;

public class Churn {
    static String template;

    static class Loader extends ClassLoader {
        Class<?> define(String name) {
            byte[] bytes = template.replace("Xx0000", name).getBytes(StandardCharsets.ISO_8859_1);
            return defineClass(name, bytes, 0, bytes.length);
        }
    }

    static Runnable make(String prefix, int number) throws ReflectiveOperationException {
        Class<?> type = new Loader().define(String.format("%s%04d", prefix, number % 10000));
        java.lang.reflect.Constructor<?> constructor = type.getDeclaredConstructor();
        constructor.setAccessible(true);
        return (Runnable) constructor.newInstance();
    }

    // Some live for longer than a drain takes to come, and most for far less.
    static long end(int number) { return System.nanoTime() + (number % 16 == 15 ? 1200 : 20) * 1000000L; }

    static void even(Runnable made, long end) { while (System.nanoTime() < end) made.run(); }

    static void odd(Runnable made, long end) { while (System.nanoTime() < end) made.run(); }

    public static void main(String[] arguments) throws IOException, ReflectiveOperationException {
        template = new String(Files.readAllBytes(Paths.get("Xx0000.class")), StandardCharsets.ISO_8859_1);
        long end = System.nanoTime() + Long.parseLong(arguments[0]) * 1000000000L;
        for (int number = 0; System.nanoTime() < end; number++) {
            even(make("Ev", number), end(number));
            System.gc();
            odd(make("Od", number), end(number));
            System.gc();
        }
    }
}

class Xx0000 implements Runnable {
    long sink;

    public void run() {
        for (int i = 0; i < 20000; i++) sink = (sink * 31 + i) % 1000003;
    }
}
