"""Geometry as flat arrays, and the trees and tilings that index it."""
