class Greedy {
  public static void main(String[] arguments) {
    System.out.println(new long[1 << 28].length);
  }
}
