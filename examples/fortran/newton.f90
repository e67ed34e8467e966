! Solves an exported model for one of its inputs, with Newton's method on its Jacobian.
!
!     python train.py
!     gfortran -O2 newton.f90 pressure.c -o newton && ./newton
program newton
    use, intrinsic :: iso_c_binding, only: c_double, c_int
    implicit none

    ! The model is float64. A float32 export takes c_float.
    interface
        integer(c_int) function predict_row(x, y) bind(c, name="pressure_predict_row")
            import :: c_double, c_int
            real(c_double), intent(in) :: x(2)
            real(c_double), intent(out) :: y(1)
        end function

        ! In Fortran's order, jacobian(j, k) is the derivative of y(k) by x(j).
        integer(c_int) function compute_jacobian(x, y, jacobian) &
                bind(c, name="pressure_compute_jacobian")
            import :: c_double, c_int
            real(c_double), intent(in) :: x(2)
            real(c_double), intent(out) :: y(1), jacobian(2, 1)
        end function
    end interface

    real(c_double), parameter :: temperature = 1.5_c_double, target_pressure = 2
    real(c_double) :: x(2), y(1), jacobian(2, 1)
    integer :: iteration

    x = [temperature, 1.0_c_double]
    do iteration = 1, 6
        if (compute_jacobian(x, y, jacobian) /= 0) error stop "the model's values are not finite"
        x(2) = x(2) - (y(1) - target_pressure) / jacobian(2, 1)
    end do
    if (predict_row(x, y) /= 0) error stop "the model's values are not finite"
    print "(a, f8.5, a, f8.5)", "volume", x(2), " gives pressure", y(1)
end program
