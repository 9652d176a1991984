const REPORT: &str = if cfg!(target_feature = "avx512f") {
    "compiled for avx512 optimised;"
} else if cfg!(target_feature = "avx2") {
    "compiled for avx2 optimised;"
} else {
    "compiled for baseline optimised;"
};

fn main() {
    println!("{} {}", REPORT, (std::env::args().count() as f64).sqrt());
}
