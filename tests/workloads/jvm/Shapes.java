// Stacks of many kinds, each on a thread of its own. Usage: Shapes
import java.lang.reflect.Method;
import java.util.zip.Deflater;

public class Shapes {
    static volatile long sink;

    public static void deep(int depth) {
        if (depth > 0) deep(depth - 1);
        else for (int i = 0; i < 3000000; i++) sink += i;
        sink++;
    }

    public static void compress() {
        byte[] input = new byte[1 << 18];
        new java.util.Random(1).nextBytes(input);
        Deflater deflater = new Deflater();
        deflater.setInput(input);
        deflater.finish();
        while (!deflater.finished()) deflater.deflate(new byte[1 << 16]);
        deflater.end();
    }

    static void nap() {
        try {
            Thread.sleep(1000000);
        } catch (InterruptedException ignored) {
            sink++;
        }
    }

    public static void main(String[] arguments) throws ReflectiveOperationException {
        new Thread(Shapes::nap, "napper").start();
        Method compress = Shapes.class.getMethod("compress");
        System.out.println("ready");
        while (true) {
            deep(1000);
            compress.invoke(null);
        }
    }
}
