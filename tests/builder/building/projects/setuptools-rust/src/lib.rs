// Calls Python's C API directly, so that the build needs no crates.
use std::ffi::{c_char, c_void};

const REPORT: &str = if cfg!(target_feature = "avx512f") {
    "compiled for avx512 optimised;\0"
} else if cfg!(target_feature = "avx2") {
    "compiled for avx2 optimised;\0"
} else {
    "compiled for baseline optimised;\0"
};

extern "C" {
    fn PyErr_SetString(kind: *mut c_void, text: *const c_char);
    fn PyFloat_AsDouble(number: *mut c_void) -> f64;
    fn PyFloat_FromDouble(value: f64) -> *mut c_void;
    static PyExc_ImportError: *mut c_void;
}

#[no_mangle]
pub unsafe extern "C" fn square(number: *mut c_void) -> *mut c_void {
    PyFloat_FromDouble(PyFloat_AsDouble(number).powi(2))
}

#[no_mangle]
pub unsafe extern "C" fn PyInit_probe() -> *mut c_void {
    PyErr_SetString(PyExc_ImportError, REPORT.as_ptr().cast());
    std::ptr::null_mut()
}
