// The overlap of two boxes that may be turned. base/overlaps.py has the same steps in NumPy, with their reasons.

#pragma once

#include "boxes.h"

// Such a function takes values, so that its doubles and its stack cost upright boxes and the plain IoU nothing.
#define OUT_OF_LINE __attribute__((noinline)) HOST_DEVICE inline

enum Overlap { IOU, IOS, PROBIOU };

// A box that is turned about its centre. Its width runs along (cos, sin) of the angle, with y down.
struct Shape {
    Box box;
    real angle;

    HOST_DEVICE double x() const { return (double(box.x1) + box.x2) / 2; }
    HOST_DEVICE double y() const { return (double(box.y1) + box.y2) / 2; }
    HOST_DEVICE double half_width() const { return (double(box.x2) - box.x1) / 2; }
    HOST_DEVICE double half_height() const { return (double(box.y2) - box.y1) / 2; }
    HOST_DEVICE double area() const { return 4 * half_width() * half_height(); }
};

// Move a box's centre round `x` and `y` by an angle. If that is not finite, nor is the box.
OUT_OF_LINE Box swing(Box box, real x, real y, real angle) {
    const double across = (double(box.x1) + box.x2) / 2 - x, down = (double(box.y1) + box.y2) / 2 - y;
    const double c = cos(double(angle)), s = sin(double(angle));
    const real right = real(across * c - down * s - across), below = real(across * s + down * c - down);
    return {box.x1 + right, box.y1 + below, box.x2 + right, box.y2 + below};
}

HOST_DEVICE inline double limited(double value, double most) { return fmin(fmax(value, -most), most); }

// What one edge adds to the area that its polygon shares with the upright box of these half sides about the origin.
HOST_DEVICE inline double edge_area(double x0, double y0, double x1, double y1, double width, double height) {
    const double top = limited(y0, height), bottom = limited(y1, height);
    if (top == bottom) return 0;
    const double from = x0 + (x1 - x0) * ((top - y0) / (y1 - y0)), to = x0 + (x1 - x0) * ((bottom - y0) / (y1 - y0));
    const double least = fmin(from, to), most = fmax(from, to), low = limited(least, width),
                 high = limited(most, width);
    const double before = fmax(fmin(most, -width) - least, 0.0), after = fmax(most - fmax(least, width), 0.0);
    const double length = before + after + (high - low);
    return (bottom - top) * (length > 0 ? (width * (after - before) + (high - low) * (high + low) / 2) / length : low);
}

// `small` must not be the larger of the two.
HOST_DEVICE inline double shared_area(const Shape& small, const Shape& large) {
    const double c = cos(double(small.angle)), s = sin(double(small.angle)), turn = double(large.angle) - small.angle;
    const double across = large.x() - small.x(), down = large.y() - small.y();
    const double x = across * c + down * s, y = down * c - across * s, turn_c = cos(turn), turn_s = sin(turn);
    const double wx = large.half_width() * turn_c, wy = large.half_width() * turn_s;
    const double hx = -large.half_height() * turn_s, hy = large.half_height() * turn_c;
    const double xs[] = {x - wx - hx, x + wx - hx, x + wx + hx, x - wx + hx};
    const double ys[] = {y - wy - hy, y + wy - hy, y + wy + hy, y - wy + hy};
    double area = 0;
    for (int at = 0; at < 4; ++at) {
        area += edge_area(xs[at], ys[at], xs[(at + 1) % 4], ys[(at + 1) % 4], small.half_width(), small.half_height());
    }
    return area > 1e-12 * small.area() ? fmin(area, small.area()) : 0;
}

// The covariance of points that are spread evenly over a shape.
struct Spread {
    double xx, yy, xy;

    HOST_DEVICE explicit Spread(const Shape& shape) {
        const double along = shape.half_width() * shape.half_width() / 3, c = cos(double(shape.angle));
        const double across = shape.half_height() * shape.half_height() / 3, s = sin(double(shape.angle));
        xx = along * c * c + across * s * s, yy = along * s * s + across * c * c, xy = (along - across) * c * s;
    }
};

HOST_DEVICE inline double probiou(const Shape& a, const Shape& b) {
    const Spread one(a), other(b);
    const double xx = one.xx + other.xx, yy = one.yy + other.yy, xy = one.xy + other.xy, det = xx * yy - xy * xy;
    const double x = b.x() - a.x(), y = b.y() - a.y();
    const double distance =
        (yy * x * x - 2 * xy * x * y + xx * y * y) / det / 4 + log(36 * det / (a.area() * b.area())) / 2;
    return det > 0 && distance < 100 ? fmax(1 - sqrt(1 - exp(-fmax(distance, 1e-7)) + 1e-7), 0.0) : 0;
}

OUT_OF_LINE real measure_overlap(int overlap, Shape a, Shape b) {
    if (!a.box.has_sides() || !b.box.has_sides()) return 0;
    if (overlap == PROBIOU) return real(probiou(a, b));
    const double apart = fmax(fabs(a.x() - b.x()), fabs(a.y() - b.y()));
    if (apart > a.half_width() + a.half_height() + b.half_width() + b.half_height()) return 0;
    const double shared = a.area() <= b.area() ? shared_area(a, b) : shared_area(b, a);
    if (!(shared > 0)) return 0;
    return real(shared / (overlap == IOS ? fmin(a.area(), b.area()) : fmax(a.area() + b.area() - shared, shared)));
}

// Upright bounds that two shapes' must share some of, if their overlap is above `threshold`.
HOST_DEVICE inline Box reach_of(int overlap, real threshold, const Shape& shape) {
    if (!shape.box.has_sides()) return {};
    double x, y;
    if (overlap == PROBIOU) {
        const Spread spread(shape);
        const double sigmas = 2 * sqrt(fmax(-log(1 + 1e-7 - (1.0 - threshold) * (1.0 - threshold)), 0.0) + 1e-5);
        x = sigmas * sqrt(spread.xx), y = sigmas * sqrt(spread.yy);
    } else {
        const double c = fabs(cos(double(shape.angle))), s = fabs(sin(double(shape.angle)));
        x = shape.half_width() * c + shape.half_height() * s, y = shape.half_width() * s + shape.half_height() * c;
    }
    x += 1e-6 * (x + fabs(shape.x())), y += 1e-6 * (y + fabs(shape.y()));  // more than rounding takes away
    return {real(shape.x() - x), real(shape.y() - y), real(shape.x() + x), real(shape.y() + y)};
}
