#[inline(never)]
fn price(prices: &[u32], item: usize) -> u32 {
    prices[item] // BUG
}

fn main() {
    std::process::exit(price(&[1, 2], std::env::args().count()) as i32);
}
