// The build runs this, so it must not be compiled for the tier.
fn main() {
    assert!(!cfg!(target_feature = "avx2"));
}
