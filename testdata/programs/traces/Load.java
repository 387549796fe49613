class Load {
    public static void main(String[] arguments) {
        System.load(arguments[0]);
    }
}
