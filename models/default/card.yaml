hyperdum_format: 1
layout:
  classes: [car, truck, pedestrian, cyclist]
  cell_m: 0.4
  cells: 256
  strip_width: 384
  strip_height: 96
widths:
  lidar: 32
  camera: 48
  fusion: [32, 64, 96]
  radar: 16
steps:
- name: lidar_encoder
  inputs: [raster]
  outputs: [lidar_features]
  gate: null
- name: lidar_symptoms
  inputs: [sweeps]
  outputs: [lidar_symptoms]
  gate: null
- name: lidar_gate
  inputs: [lidar_features, lidar_symptoms]
  outputs: [lidar_weighted, lidar_reading]
  gate:
    channels: 32
    patches: [1, 24]
    channel_dimensions: 10000
    patch_dimensions: 512
    radial: true
- name: radar_encoder
  inputs: [radar_raster]
  outputs: [radar_features]
  gate: null
- name: radar_symptoms
  inputs: [radar_sweeps]
  outputs: [radar_symptoms]
  gate: null
- name: radar_gate
  inputs: [radar_features, radar_symptoms]
  outputs: [radar_weighted, radar_reading]
  gate:
    channels: 16
    patches: [1, 24]
    channel_dimensions: 10000
    patch_dimensions: 512
    radial: true
- name: radar_fusion
  inputs: [lidar_weighted, radar_weighted]
  outputs: [lidar_weighted]
  gate: null
- name: camera_encoder
  inputs: [strips]
  outputs: [camera_features, camera_symptoms]
  gate: null
- name: camera_gate
  inputs: [camera_features, camera_symptoms]
  outputs: [camera_weighted, camera_reading]
  gate:
    channels: 48
    patches: [3, 8]
    channel_dimensions: 10000
    patch_dimensions: 512
    radial: false
- name: head
  inputs: [lidar_weighted, camera_weighted, table]
  outputs: [head]
  gate: null
outputs: [head, lidar_reading, radar_reading, camera_reading]
prototypes:
  lidar_gate:
  - [day, '', 0]
  - [overcast, '', 0]
  - [sunny, '', 0]
  - [simulated, '', 0]
  camera_gate:
  - [day, '', 0]
  - [night, '', 0]
  - [overcast, '', 0]
  - [sunny, '', 0]
  - [simulated, '', 0]
  radar_gate:
  - [overcast, '', 0]
  - [sunny, '', 0]
class_layer: map
about:
  licence: 'CC BY-NC-SA 4.0, as the training data: no commercial use'
  command: hyperdum train argoverse astyx-overcast-1 astyx-overcast-3 astyx-sunny kitti-0005 kitti-0013 kitti-0060 kitti-singles-0926
    kitti-singles-0926-lidar kitti-singles-0928 kitti-singles-0928-lidar kitti-singles-0929 kitti-singles-1003 nuscenes-0523
    --out=MODEL --steps=25000 --symptom-steps=7000 --weighting-steps=4500 --batch=12 --simulated-frames=150 --patch-dimensions=512
    --bins=25 --base-frame=base_link '--context=overcast=astyx-overcast-*' --context=sunny=astyx-sunny
  camera_layers: [timm/mobilenetv3_large_100.ra_in1k (Apache-2.0), timm/resnet18.a1_in1k (Apache-2.0)]
  data:
  - {drive: argoverse, context: day, trained_on: 70, calibrated_on: 9}
  - {drive: astyx-overcast-1, context: overcast, trained_on: 192, calibrated_on: 26}
  - {drive: astyx-overcast-3, context: overcast, trained_on: 71, calibrated_on: 9}
  - {drive: astyx-sunny, context: sunny, trained_on: 78, calibrated_on: 10}
  - {drive: kitti-0005, context: day, trained_on: 136, calibrated_on: 18}
  - {drive: kitti-0013, context: day, trained_on: 127, calibrated_on: 17}
  - {drive: kitti-0060, context: day, trained_on: 69, calibrated_on: 9}
  - {drive: kitti-singles-0926, context: day, trained_on: 79, calibrated_on: 10}
  - {drive: kitti-singles-0926-lidar, context: day, trained_on: 22, calibrated_on: 3}
  - {drive: kitti-singles-0928, context: day, trained_on: 8, calibrated_on: 0}
  - {drive: kitti-singles-0928-lidar, context: day, trained_on: 1, calibrated_on: 0}
  - {drive: kitti-singles-0929, context: day, trained_on: 6, calibrated_on: 0}
  - {drive: kitti-singles-1003, context: day, trained_on: 4, calibrated_on: 0}
  - {drive: nuscenes-0523, context: day, trained_on: 36, calibrated_on: 4}
  - {drive: simulated, context: simulated, trained_on: 132, calibrated_on: 0}
